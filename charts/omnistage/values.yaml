# Omnistage's own images are not published: build them, push them, and name them here (docs/tasks/install.md).
images:
  # Takes the place of the registry in each name below, such as registry.example.com/omnistage (docs/tasks/install.md).
  registry: ""
  # The operator and the gateways.
  omnistage: omnistage:0.1.0
  # Native stage pods, by platform. An empty name keeps stages off that platform.
  runtime:
    cuda: omnistage-runtime:0.1.0-cuda
    rocm: omnistage-runtime:0.1.0-rocm
    npu: omnistage-runtime:0.1.0-npu
    xpu: omnistage-runtime:0.1.0-xpu
    musa: omnistage-runtime:0.1.0-musa
    cpu: omnistage-runtime:0.1.0-cpu
  # The pods of vLLM-Omni's cells: its own images, unmodified. Those of rocm, xpu, musa and cpu are for you to build.
  vllmOmni:
    cuda: vllm/vllm-omni:v0.30.0
    rocm: vllm-omni:v0.30.0-rocm
    npu: quay.io/ascend/vllm-omni:v0.30.0
    xpu: vllm-omni:v0.30.0-xpu
    musa: vllm-omni:v0.30.0-musa
    cpu: vllm-omni:v0.30.0-cpu
  # Names of Secrets, which must exist in the operator's namespace and in each pipeline's.
  pullSecrets: []

hub:
  # A mirror of the Hugging Face hub, from which stages download their models. Empty means huggingface.co.
  endpoint: ""

# Merged into every stage pod, before the pipeline's own templates. The container is named `stage`.
stagePodTemplate: {}

# Merged into the stage pods of one platform, after stagePodTemplate.
#   cuda:
#     spec: {runtimeClassName: nvidia}
platformPodTemplates: {}

# Additions to the built-in table of resource names, labels and products, by platform (docs/reference/accelerators.md).
#   cuda:
#     architectures: [amd64]
#     products:
#       RTX A6000: {memory: 48Gi, fp8: false, labelled: {nvidia: [NVIDIA-RTX-A6000]}}
accelerators: {}

# The only namespaces whose pipelines are run, and in which the operator may write. They must exist. Empty means all.
namespaces: []

# Each pipeline's NetworkPolicies (docs/concepts/security.md).
networkPolicies:
  enabled: true
  # Who may read pods' metrics beside the operator, each as an entry of a rule's `from`. Empty means everyone.
  #   - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  scrapers: []

crds:
  # Whether a Job applies this chart's CRDs where the cluster's differ. Turn it off if something else applies them.
  upgrade: true

userRoles:
  # Whether Kubernetes' own view, edit and admin roles cover pipelines (docs/concepts/security.md).
  aggregate: true

operator:
  # One leads, and the others stand by.
  replicas: 2
  # How long after the leader has died another takes over.
  leaseSeconds: 15
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # Merged into the pods' own, which names no user or group.
  securityContext: {}

# What Prometheus and Grafana need (docs/tasks/monitor.md). The first two take the Prometheus Operator's CRDs.
monitoring:
  podMonitors: false
  alerts: false
  dashboard: false
  # For all three, such as the `release` label by which kube-prometheus-stack finds them.
  labels: {}
