# Each run of 8 ranks stays within one NVLink domain.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: experts}
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          completions: 8
          parallelism: 8
          template:
            metadata:
              annotations: {berth.dev/segment-size: "8", berth.dev/segment-topology: nvlink}
            spec:
              schedulerName: berth
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/trainer:1.0
                  resources: {limits: {nvidia.com/gpu: 4}}
