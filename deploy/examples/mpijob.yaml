apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: allreduce}
spec:
  slotsPerWorker: 8
  runPolicy: {cleanPodPolicy: Running}  # Otherwise the workers keep their GPUs after the launcher has ended.
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          schedulerName: berth
          containers:
            - name: launcher
              image: example.com/trainer:1.0
              resources: {requests: {cpu: 4, memory: 8Gi}}
    Worker:
      replicas: 4
      template:
        spec:
          schedulerName: berth
          containers:
            - name: worker
              image: example.com/trainer:1.0
              resources: {limits: {nvidia.com/gpu: 8}}
