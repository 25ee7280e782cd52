# The submitter is no member of the gang.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: batch}
spec:
  entrypoint: python train.py
  shutdownAfterJobFinishes: true  # Otherwise it keeps its GPUs when it has ended, and cannot be suspended.
  rayClusterSpec:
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
