# Omnistage's own images are not published. Build them, push them, and name them here (see docs/tasks/install.md).
images:
  # A registry that replaces the one in each name below, such as registry.example.com/omnistage.
  registry: ""
  # The image of the operator and of the gateways.
  omnistage: omnistage:0.1.0
  # The images of native stage pods, by platform. An empty name keeps stages off that platform.
  runtime:
    cuda: omnistage-runtime:0.1.0-cuda
    rocm: omnistage-runtime:0.1.0-rocm
    npu: omnistage-runtime:0.1.0-npu
    xpu: omnistage-runtime:0.1.0-xpu
    musa: omnistage-runtime:0.1.0-musa
    cpu: omnistage-runtime:0.1.0-cpu
  # The images of cell pods, by platform. They are vLLM-Omni's own, unmodified.
  # You have to build those for rocm, xpu, musa and cpu.
  vllmOmni:
    cuda: vllm/vllm-omni:v0.30.0
    rocm: vllm-omni:v0.30.0-rocm
    npu: quay.io/ascend/vllm-omni:v0.30.0
    xpu: vllm-omni:v0.30.0-xpu
    musa: vllm-omni:v0.30.0-musa
    cpu: vllm-omni:v0.30.0-cpu
  # The names of image pull Secrets. They must exist in the operator's namespace and in each pipeline's namespace.
  pullSecrets: []

hub:
  # A mirror of the Hugging Face hub, from which stages download their models. If empty, they use huggingface.co.
  endpoint: ""

# A pod template that is merged into every stage pod, before the pipeline's own templates.
# The main container is named `stage`.
stagePodTemplate: {}

# Pod templates that are merged into the stage pods of one platform, after stagePodTemplate. For example:
#   cuda:
#     spec: {runtimeClassName: nvidia}
platformPodTemplates: {}

# Additions to the built-in table of resource names, labels and products, by platform
# (see docs/reference/accelerators.md). For example:
#   cuda:
#     architectures: [amd64]
#     products:
#       RTX A6000: {memory: 48Gi, fp8: false, labelled: {nvidia: [NVIDIA-RTX-A6000]}}
accelerators: {}

# The namespaces whose pipelines the operator runs, and in which it may write. They must exist.
# If the list is empty, it runs the pipelines of every namespace.
namespaces: []

# The NetworkPolicies that the operator creates for each pipeline (see docs/concepts/security.md).
networkPolicies:
  enabled: true
  # The peers that may read the pods' metrics, besides the operator. Each is written as in the `from` of an ingress
  # rule. If the list is empty, everyone may. For example:
  #   - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  scrapers: []

# Moves running replicas to other nodes when a waiting pipeline would then fit (see docs/concepts/scheduling.md).
defragmentation:
  enabled: true
  # The most replicas that are moved in any hour, in the whole cluster.
  maxMovesPerHour: 20

crds:
  # Whether a Job applies this chart's CRDs when the cluster's differ. Turn it off if something else applies them.
  upgrade: true

userRoles:
  # Whether Kubernetes' own view, edit and admin roles cover pipelines (see docs/concepts/security.md).
  aggregate: true

operator:
  # One replica is elected as the leader, and the others are on standby.
  replicas: 2
  # The duration of the leader's Lease, which is how long a standby waits to take over from a leader that has died.
  leaseSeconds: 15
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # This is merged into the security context of the operator's pods, which sets no user or group by default.
  securityContext: {}

# Objects for Prometheus and Grafana (see docs/tasks/monitor.md).
# podMonitors and alerts need the Prometheus Operator's CRDs.
monitoring:
  podMonitors: false
  alerts: false
  dashboard: false
  # Labels for all of those objects, such as the `release` label by which kube-prometheus-stack finds them.
  labels: {}
