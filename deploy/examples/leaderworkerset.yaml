# Each replica is a gang. Its workers are created once the leader is ready, and Berth holds their room meanwhile.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: serve}
spec:
  replicas: 2
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      spec:
        schedulerName: berth
        containers:
          - name: main
            image: example.com/trainer:1.0
            resources: {limits: {nvidia.com/gpu: 8}}
