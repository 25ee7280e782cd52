apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: ddp}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          schedulerName: berth
          containers:
            - name: pytorch
              image: example.com/trainer:1.0
              resources: {limits: {nvidia.com/gpu: 8}}
    Worker:
      replicas: 3
      template:
        spec:
          schedulerName: berth
          containers:
            - name: pytorch
              image: example.com/trainer:1.0
              resources: {limits: {nvidia.com/gpu: 8}}
