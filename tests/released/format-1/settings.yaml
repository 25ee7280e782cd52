bad_conditions:
  Ours: false
device_classes:
  big: gpu.nvidia.com
leader:
  lease: default/berth
max_earmarks: 3
preemption: report
queues:
  llm:
    guaranteed: 16
    limit:
      cpu: 500m
      gpu: 32
      memory: 1Ti
    namespaces:
    - llm
    weight: 2
scheduler_names:
- berth
- volcano
security:
  token_file: /etc/berth/token/token
timing:
  bind_wait: 45
topology:
  levels:
    leaf: example.com/rack
  matrices:
  - file: pairs.txt
    node_selector:
      pool: a
volcano_tiers:
  "1": spine