# JAXJob, XGBoostJob and PaddleJob are written alike, each with its own replica types.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata: {name: mirrored}
spec:
  tfReplicaSpecs:
    Worker:
      replicas: 4
      template:
        spec:
          schedulerName: berth
          containers:
            - name: tensorflow
              image: example.com/trainer:1.0
              resources: {limits: {nvidia.com/gpu: 8}}
