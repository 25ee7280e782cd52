# docs/operations.md has a runbook entry for each.
groups:
  - name: berth
    rules:
      - alert: BerthPartialGang
        expr: max by (job) (berth_gangs{state="degraded"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A gang is running with members missing, so its GPUs may be idle.
      - alert: BerthStaleWatch
        expr: berth_watch_staleness_seconds > 90
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Berth has lost the API server, and decides nothing meanwhile.
      - alert: BerthNoLeader
        expr: max by (job) (berth_leader + berth_read_only) < 1 or absent(berth_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Berth is deciding, so its pods stay pending.
      - alert: BerthFailingBinds
        expr: sum by (job) (rate(berth_bind_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing Berth's binds.
      - alert: BerthBadSettings
        expr: max by (job) (berth_settings_refused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Berth refuses its settings file, and a replica that restarts will not come up.
      - alert: BerthHighPreemption
        expr: sum by (job) (increase(berth_preemptions_total[6h])) / sum by (job) (increase(berth_jobs_started_total[6h])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of jobs are being preempted.
      - alert: BerthGuaranteeNotKept
        expr: max by (job, queue) (berth_queue_owed_gpus) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} has waited 20 minutes for GPUs that it is guaranteed.
      - alert: BerthRecorderBehind
        expr: berth_recorder_lag_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The recorder cannot save the history of jobs, or cannot follow the cluster.
