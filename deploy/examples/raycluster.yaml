apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: ray}
spec:
  headGroupSpec:
    template:
      spec:
        schedulerName: berth
        containers:
          - name: head
            image: example.com/trainer:1.0
            resources: {requests: {cpu: 4, memory: 8Gi}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 4
      template:
        spec:
          schedulerName: berth
          containers:
            - name: worker
              image: example.com/trainer:1.0
              resources: {limits: {nvidia.com/gpu: 8}}
