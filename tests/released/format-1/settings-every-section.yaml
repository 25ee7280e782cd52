autoscaling:
  pools:
    cloud:
      allocatable:
        cpu: 192
        memory: 2000Gi
        nvidia.com/gpu: 8
      labels:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
        pool: cloud
      max_nodes: 8
      parameters:
        maxRunDurationSeconds: 3600
      provisioning_class: queued-provisioning.gke.io
      taints:
      - effect: PreferNoSchedule
        key: nvidia.com/gpu
        value: present
      together:
      - leaf
      - zone
      wait: 900
  protect: true
bad_conditions:
  Ours: false
bookings:
- domain: leaf=Z
  from: "2030-01-05T09:00:00Z"
  lead: 3600
  name: launch
  queues:
  - llm
  until: "2030-01-06T09:00:00Z"
defragmentation:
  allowance_kept: 7200
  cooldown: 3600
  max_work_lost: 0.05
  mode: move
device_classes:
  big: gpu.nvidia.com
direct_scheduler_names:
- berth-direct
earmark_patience: 0.05
fair_share:
  half_life: 86400
hami: false
leader:
  elect: false
  identity: berth-0
  lease: berth/berth
max_absent_members: 512
max_concurrent_queries: 4
max_earmark_idle: 0.1
max_earmarks: 3
max_suspect_share: 0.1
own_kube_scheduler: true
preemption: evict
queues:
  default:
    limit: 8
  llm:
    guaranteed:
      H100: 16
    namespaces:
    - default
    parent: research
  research:
    guaranteed:
      H100: 24
    limit:
      cpu: 4000
      gpu: 64
      memory: 32Ti
    min_runtime: 0
    movable: true
    patience: 600
    weight: 2
  serving:
    guaranteed: 8
    namespaces:
    - serving
scheduler_names:
- berth
- volcano
security:
  allow_anonymous_queries: false
  extender_client_ca_file: /etc/berth/tls/ca.crt
  extender_host: '::'
  tls_cert_file: /etc/berth/tls/tls.crt
  tls_key_file: /etc/berth/tls/tls.key
  token_file: /etc/berth/token/token
suspend_jobs: true
take_over: false
timing:
  bind_retry: 15
  bind_wait: 45
  earmark_after: 900
  earmark_limit: 43200
  late_members: 300
  node_lock: 30
  replacement: 200
  report_interval: 5
  reservation: 200
  resumption: 100
  rollback: 90
  search: 20
  stuck: 600
  suspect: 300
  take_over: 0.1
topology:
  levels:
    leaf: fabric.topograph.run/tier-0
  matrices:
  - file: pairs.txt
    node_selector:
      pool: a
urgent_priority: 100000
usage:
  config_map: berth/berth-usage
  days: 30
  save_interval: 2
version: 1
volcano_tiers:
  "1": leaf
  "2": spine
