rule_files: [../../deploy/berth/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy pair, a read-only install, and a member that was replaced
    interval: 1m
    input_series:
      - {series: 'berth_leader{job="berth", instance="a"}', values: 1x120}
      - {series: 'berth_leader{job="berth", instance="b"}', values: 0x120}
      - {series: 'berth_read_only{job="berth", instance="a"}', values: 0x120}
      - {series: 'berth_read_only{job="berth", instance="b"}', values: 0x120}
      - {series: 'berth_recorder_lag_seconds{job="berth-recorder"}', values: 3x120}
      - {series: 'berth_leader{job="observer"}', values: 0x120}
      - {series: 'berth_read_only{job="observer"}', values: 1x120}
      - {series: 'berth_gangs{job="berth", state="degraded"}', values: 0x55 1x5 0x60}
      - {series: 'berth_watch_staleness_seconds{job="berth"}', values: 29x120}
      - {series: 'berth_bind_failures_total{job="berth"}', values: 0x52 1x68}
      - {series: 'berth_preemptions_total{job="berth"}', values: 0+4x120}
      - {series: 'berth_jobs_started_total{job="berth"}', values: 0+100x120}
      - {series: 'berth_gpu_use{job="berth", instance="a", queue="llm", model="H100", kind="idle"}', values: 8x120}
      - {series: 'berth_gpu_use{job="berth", instance="b", queue="llm", model="H100", kind="idle"}', values: 8x120}
      - {series: 'berth_gpu_use{job="berth", instance="a", queue="llm", model="H100", kind="allocated"}', values: 96x120}
      - {series: 'berth_gpu_use_unknown{job="berth"}', values: 0x50 1x5 0x65}
      - {series: 'berth_queue_budget_gpu_hours{job="berth", queue="llm", kind="budget"}', values: 100x120}
      - {series: 'berth_queue_budget_gpu_hours{job="berth", queue="llm", kind="spent"}', values: 79x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}
  - name: everything wrong
    interval: 1m
    input_series:
      - {series: 'berth_leader{job="berth"}', values: 0x60}
      - {series: 'berth_read_only{job="berth"}', values: 0x60}
      - {series: 'berth_settings_refused{job="berth"}', values: 1x60}
      - {series: 'berth_gangs{job="berth", state="degraded"}', values: 1x60}
      - {series: 'berth_watch_staleness_seconds{job="berth"}', values: 0+60x60}
      - {series: 'berth_bind_failures_total{job="berth"}', values: 0+1x60}
      - {series: 'berth_preemptions_total{job="berth"}', values: 0+6x60}
      - {series: 'berth_jobs_started_total{job="berth"}', values: 0+100x60}
      - {series: 'berth_queue_owed_gpus{job="berth", queue="llm"}', values: 8x60}
      - {series: 'berth_recorder_lag_seconds{job="berth-recorder"}', values: 0+60x60}
      - {series: 'berth_gpu_use{job="berth", queue="dev", model="H100", kind="idle"}', values: 8x60}
      - {series: 'berth_gpu_use{job="berth", queue="dev", model="H100", kind="allocated"}', values: 64x60}
      - {series: 'berth_gpu_use_unknown{job="berth"}', values: 1x60}
      - {series: 'berth_queue_budget_gpu_hours{job="berth", queue="llm", kind="budget"}', values: 100x60}
      - {series: 'berth_queue_budget_gpu_hours{job="berth", queue="llm", kind="spent"}', values: 85x60}
      - {series: 'berth_queue_budget_gpu_hours{job="berth", queue="dev", kind="budget"}', values: 100x60}
      - {series: 'berth_queue_budget_gpu_hours{job="berth", queue="dev", kind="spent"}', values: 100x60}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="BerthGuaranteeNotKept"}', value: 1}
          - {labels: '{alertname="BerthPartialGang"}', value: 1}
          - {labels: '{alertname="BerthRecorderBehind"}', value: 1}
          - {labels: '{alertname="BerthStaleWatch"}', value: 1}
          - {labels: '{alertname="BerthNoLeader"}', value: 1}
          - {labels: '{alertname="BerthFailingBinds"}', value: 1}
          - {labels: '{alertname="BerthBadSettings"}', value: 1}
          - {labels: '{alertname="BerthHighPreemption"}', value: 1}
          - {labels: '{alertname="BerthIdleGpus"}', value: 1}
          - {labels: '{alertname="BerthGpuUseUnknown"}', value: 1}
          - {labels: '{alertname="BerthBudgetNearlySpent"}', value: 1}
          - {labels: '{alertname="BerthBudgetSpent"}', value: 1}
  - name: no replica at all
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: [{labels: '{alertname="BerthNoLeader"}', value: 1}]
