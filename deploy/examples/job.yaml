# Four pods start together within one leaf, or not at all. The size comes from parallelism.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {berth.dev/gang: train}
      annotations: {berth.dev/required-topology: leaf}
    spec:
      schedulerName: berth
      restartPolicy: Never
      schedulingGates: [{name: berth.dev/gang}]  # Optional: a long wait then costs kube-scheduler nothing.
      containers:
        - name: main
          image: example.com/trainer:1.0
          resources: {limits: {nvidia.com/gpu: 8}}
