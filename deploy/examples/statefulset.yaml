apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shards}
spec:
  serviceName: shards
  replicas: 4
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: shards}}
  template:
    metadata:
      labels: {app: shards, berth.dev/gang: shards}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: example.com/trainer:1.0
          resources: {limits: {nvidia.com/gpu: 8}}
