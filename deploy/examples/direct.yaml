# Berth binds these pods itself, with one write each and no kube-scheduler.
apiVersion: batch/v1
kind: Job
metadata: {name: tune}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {berth.dev/gang: tune}
    spec:
      schedulerName: berth-direct
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/trainer:1.0
          resources: {limits: {nvidia.com/gpu: 8}}
