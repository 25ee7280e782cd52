# Build it from the Dockerfile and push it to a registry of yours.
image:
  repository: berth
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Queries, the page and metrics only: read-only RBAC, and no kube-scheduler.
readOnly: false

# No kube-scheduler: Berth serves `schedulerName: berth-direct` alone. See docs/direct.md.
directOnly: false

# More schedulerNames to serve, such as volcano or scheduler-plugins-scheduler. Only where the real one is absent.
# With volcano, Berth also admits Volcano's PodGroups, for which operators wait before they make pods.
extraSchedulerNames: []

kubeScheduler:
  # With false, Berth is an extender of a kube-scheduler that you run: one replica, reached over mutual TLS.
  enabled: true
  repository: registry.k8s.io/kube-scheduler
  tag: ""  # The cluster's own version.
  # Gates are set for each component, so repeat those that the cluster's own kube-scheduler has, as {NAME: true}.
  featureGates: {}
  extraArgs: []
  resources:
    requests: {cpu: 200m, memory: 512Mi}

hami:
  # Share GPUs, and choose the very cards, on nodes that run HAMi's device plugin. See docs/fractions.md.
  enabled: false

# An admission policy: a pod that asks for accelerators must name Berth as its scheduler. See "Tenants" in docs/install.md.
gpuPolicy:
  enabled: false
  # The namespaces that it covers, as a label selector. Empty means all.
  namespaceSelector: {}
  # Beside kube-system. The GPU Operator's validator takes a GPU on a node that it names.
  exemptNamespaces: [gpu-operator]
  # Every DRA claim counts as an accelerator, since a pod does not show what its claims are for.
  claims: true
  # Extended resources that count too, beside the accelerators that Berth knows.
  extraResources: []
  # The key of the GPU nodes' taint. With it, any pod that tolerates it or sets nodeName is held to the same.
  poolTaint: ""

# As in docs/settings.md. The chart sets `hami`, `history.recorder`, `leader`, `own_kube_scheduler`, `record_key_secret`, `usage.config_map` and the file paths under `security`.
settings: {}

# The recorder, which keeps every GPU job's history. See docs/history.md.
history:
  # With auto it runs wherever it has somewhere to keep that, and so not on a cluster with no default storage class.
  enabled: auto
  storageClass: ""  # The cluster's default.
  size: 10Gi
  # A claim of your own, in place of one that the chart makes.
  existingClaim: ""
  # A Secret whose key `url` is a postgresql:// URL. The recorder then needs no volume.
  databaseSecret: ""
  resources:
    requests: {cpu: 100m, memory: 384Mi}
    limits: {memory: 1Gi}

# A Secret to mount at /etc/berth/prometheus, for the files that settings.gpu_use names. See docs/use.md.
prometheusLoginSecret: ""

# Saved `nvidia-smi topo -m` outputs by file name, for settings.topology.matrices.
matrices: {}

auth:
  existingSecret: ""  # With the key `token`. By default one is generated.
  allowAnonymous: false

tls:
  # With tls.crt and tls.key; and with ca.crt, the CA of kube-scheduler's client certificate, if it is your own.
  secretName: ""

resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 2Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []

networkPolicy:
  enabled: true
  # Who may reach the query and gRPC ports. Empty means the release's own namespace.
  from: []
  # Who may reach the extender port when kubeScheduler.enabled is false. Empty means anyone with a client certificate.
  extenderFrom: []

serviceMonitor:
  enabled: false
  labels: {}
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false  # A ConfigMap for Grafana's sidecar.

agent:
  enabled: false
  # It mounts a host path, so this namespace must allow privileged pods. Empty means the release's.
  namespace: ""
  # Where nvidia-smi comes from. runtime: NVIDIA's container runtime, through the class below. nri: the GPU Operator's NRI
  # plugin, which serves the operator's own namespace. gke: the driver that GKE installs; the agent then runs privileged.
  driver: runtime
  runtimeClassName: nvidia
  podResourcesPath: /var/lib/kubelet/pod-resources
  nodeSelector: {nvidia.com/gpu.present: "true"}  # With gke, cloud.google.com/gke-gpu takes this label's place.
  tolerations: [{operator: Exists, effect: NoSchedule}]
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 256Mi}
