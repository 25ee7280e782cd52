# One gang of two LeaderWorkerSets, in one NVLink domain. Without the size, it starts with all the replicas that they have.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: model-prefill}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        labels: {berth.dev/gang: model}
        annotations: {berth.dev/gang-size: "8", berth.dev/required-topology: nvlink}
      spec:
        schedulerName: berth
        containers:
          - name: main
            image: example.com/server:1.0
            resources: {limits: {nvidia.com/gpu: 4}}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: model-decode}
spec:
  replicas: 1
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      metadata:
        labels: {berth.dev/gang: model}
        annotations: {berth.dev/gang-size: "8", berth.dev/required-topology: nvlink}
      spec:
        schedulerName: berth
        containers:
          - name: main
            image: example.com/server:1.0
            resources: {limits: {nvidia.com/gpu: 4}}
