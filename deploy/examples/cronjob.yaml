# Each night's Job is a gang of its own.
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: 0 2 * * *
  jobTemplate:
    spec:
      completions: 4
      parallelism: 4
      template:
        metadata:
          labels: {berth.dev/gang: nightly}
        spec:
          schedulerName: berth
          restartPolicy: Never
          containers:
            - name: main
              image: example.com/trainer:1.0
              resources: {limits: {nvidia.com/gpu: 8}}
