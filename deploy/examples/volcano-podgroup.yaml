# Written for Volcano; only schedulerName has changed.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: moved}
spec:
  minMember: 4
  networkTopology: {mode: hard, highestTierAllowed: 1}
---
apiVersion: batch/v1
kind: Job
metadata: {name: moved}
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: moved}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/trainer:1.0
          resources: {limits: {nvidia.com/gpu: 8}}
