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
      - alert: BerthIdleGpus
        expr: >-
          sum by (job, queue) (max by (job, queue, model) (berth_gpu_use{kind="idle"}))
          / sum by (job, queue) (max by (job, queue, model) (berth_gpu_use{kind="allocated"})) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the GPUs of queue {{ $labels.queue }} are held by idle jobs.
      - alert: BerthGpuUseUnknown
        expr: max by (job) (berth_gpu_use_unknown) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Berth cannot read DCGM's metrics, so no job counts as idle.
      - alert: BerthBudgetNearlySpent
        expr: >-
          max by (job, queue) (berth_queue_budget_gpu_hours{kind="spent"})
          / max by (job, queue) (berth_queue_budget_gpu_hours{kind="budget"}) >= 0.8 < 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Queue {{ $labels.queue }} has spent over 80% of its budget of GPU-hours.
      - alert: BerthBudgetSpent
        expr: >-
          max by (job, queue) (berth_queue_budget_gpu_hours{kind="spent"})
          / max by (job, queue) (berth_queue_budget_gpu_hours{kind="budget"}) >= 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} has spent its budget, so its jobs start only on what nobody else wants.
