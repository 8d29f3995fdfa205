"""The OmniPipeline, which is the only resource that a user writes, and the parts of its spec."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, WithJsonSchema, model_validator

from omnistage_api import Json
from omnistage_api.platforms import Platform
from omnistage_api.quantities import Memory, Quantity
from omnistage_api.v1alpha1 import base, cel_rules
from omnistage_api.v1alpha1.deploy import MAX_REPLICAS, Deploy, StageKeys
from omnistage_api.v1alpha1.pod_templates import PodTemplate
from omnistage_api.v1alpha1.policies import Autoscaling, Rollout, Timeouts, Tracing
from omnistage_api.v1alpha1.topology import MAX_STAGES, ModelName, StageName, Topology

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
NAMESPACE_PATTERN = rf"^{_LABEL}$"
NAME_PATTERN = rf"^{_LABEL}(\.{_LABEL})*$"
RESOURCE_PATTERN = rf"^{_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"
KEY_PATTERN = r"^[-._a-zA-Z0-9]+$"
ObjectName = Annotated[str, Field(pattern=NAME_PATTERN, max_length=253)]
# After a wildcard the last label begins with a letter, so that it cannot match IP addresses.
_HOST = rf"{_LABEL}(\.{_LABEL})*|\*(\.{_LABEL})*\.[a-z]([-a-z0-9]*[a-z0-9])?|\[[0-9a-f:.]+\]"
MEDIA_HOST_PATTERN = rf"^({_HOST})(:[1-9][0-9]{{0,4}})?$"
MediaHost = Annotated[str, Field(pattern=MEDIA_HOST_PATTERN, max_length=259)]
ORIGIN_PATTERN = rf"^(\*|[a-z][-+.a-z0-9]*://({_HOST})(:[1-9][0-9]{{0,4}})?)$"
Origin = Annotated[str, Field(pattern=ORIGIN_PATTERN, max_length=300)]
STAGE_ID_PATTERN = r"^(0|[1-9][0-9]?)$"
Runtime = Literal["native", "vllm-omni"]
Layout = Literal["ByDevice", "PerStage", "SharedClaim", "SinglePod"]

# The schema of a field whose content the API server does not check. More copies of the deploy schema would
# triple the size of the CRD, so the loader checks those fields, as it checks `spec.deploy`.
_UNCHECKED_OBJECT = WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})


class Resources(base.CamelModel):
    """A container's requests and limits."""

    requests: dict[str, Quantity] = {}
    """The resources that the container is guaranteed. Placement counts these."""
    limits: dict[str, Quantity] = {}
    """The resources that the container may not exceed. Files in /dev/shm count as memory."""


class Accelerator(base.CamelModel):
    """One kind of hardware that stages may run on, with its own settings."""

    platform: Platform
    """The kind of hardware. It selects the deploy overlay and the image."""
    products: list[Annotated[str, Field(min_length=1, max_length=63)]] = Field([], max_length=32)
    """The device models to use, such as `H100` or `910B3`. Each must be a whole name, in any letter case. If
    unset, any model may be used."""
    min_memory: Memory | None = None
    """The minimum memory of each device, such as `80GB` or `64Gi`."""
    deploy: Annotated[Deploy, _UNCHECKED_OBJECT] = Deploy()
    """Deploy values for the stages that run on this entry. They are merged into `spec.deploy` in the way that
    a deploy file is merged into its `base_config`."""
    image: str | None = Field(None, min_length=1)
    """The runtime image to use instead of the Helm chart's image for this platform."""
    pod_template: PodTemplate = {}
    """A template that is merged into the pods that use this entry, for example to set a nodeSelector or a
    runtimeClassName."""


Accelerators = Annotated[list[Accelerator], Field(max_length=8)]


class Placement(base.CamelModel):
    """Which hardware the stages may use, and how they are grouped into pods."""

    accelerators: Accelerators = []
    """The hardware that stages may run on, in order of preference. If unset, `cuda` and the platforms that
    the deploy spec has an overlay for come first, and then any other accelerator. `cpu` is used only if it is
    listed."""
    layout: Layout | None = None
    """Which stages share a pod. With `ByDevice`, stages that name the same device share one. With `PerStage`,
    each stage has its own pod and devices. With `SharedClaim`, each stage has its own pod, and the pods share
    devices through a ResourceClaim. With `SinglePod`, all stages share one. If unset, it is `ByDevice`, or
    `SinglePod` for a vLLM-Omni pipeline that cannot be split."""
    strategy: Literal["Pack", "Spread"] = "Pack"
    """How nodes are chosen. `Pack` fills the nodes that are in use (bin packing), so that others stay free
    for large pods. `Spread` puts replicas on different nodes."""
    when_full: Literal["Wait", "Provision"] = "Wait"
    """What to do when the cluster has too little capacity. `Wait` creates no pod. `Provision` creates
    unpinned pods, so that a cluster autoscaler adds nodes."""
    provision_timeout_seconds: int = Field(900, ge=5, le=86400)
    """How long `Provision` may hold some of a pipeline's devices while it waits for the rest."""
    lost_node_seconds: int = Field(10, ge=0, le=86400)
    """How long a node may be NotReady before its stages are placed on other nodes."""
    movable: bool = True
    """Whether a replica may be moved to another node, so that a waiting pipeline fits (defragmentation). The
    new replica is ready before the old one drains."""


class StageOptions(base.CamelModel):
    """The Kubernetes settings of one stage."""

    name: StageName
    """The `model_stage` of the stage that this entry is for."""
    accelerators: Accelerators = []
    """The hardware that this stage may run on, instead of `placement.accelerators`. A stage that sets this
    gets its own pod."""
    weights_size: Memory | None = None
    """The size of the stage's weights before they are split across devices, such as `60GB`. It replaces
    Omnistage's own figure. A device that is too small for its part of the weights is never chosen."""
    resources: Resources = Resources()
    """The stage's CPU, memory and other resources. Do not list devices here, since the deploy spec determines
    them. If CPU, memory or ephemeral storage is unset, its request is derived from the size of the
    weights."""
    pod_template: PodTemplate = {}
    """A template that is merged into this stage's pods, after every other template. The container is named
    `stage`."""
    autoscaling: Autoscaling | None = None
    """Scales this native stage by its load, together with the stages that share its pod."""


class ModelCache(base.CamelModel):
    """The volume that keeps downloaded models, and whether the hub may be called."""

    claim_name: ObjectName | None = None
    """A PersistentVolumeClaim that is mounted at /models, and keeps downloads in its `hub` folder. If unset,
    each pod downloads its own copy."""
    offline: bool = False
    """If true, the hub is never called, and a pod whose model is not in the cache fails at once."""


class Voices(base.CamelModel):
    """Where uploaded voices are kept."""

    claim_name: ObjectName
    """The PersistentVolumeClaim for the voices. It must be ReadWriteMany if cells run on different nodes."""


class SecretKey(base.CamelModel):
    """A reference to one key of a Secret."""

    name: ObjectName
    """The name of a Secret in the pipeline's namespace."""
    key: str = Field("token", pattern=KEY_PATTERN, max_length=253)
    """The key inside the Secret."""


class GatewayService(base.CamelModel):
    """The settings of the Service in front of the gateway."""

    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type."""
    annotations: dict[str, str] = {}
    """The Service's annotations."""


class Gateway(base.CamelModel):
    """The gateway's settings. A change to them restarts no stage."""

    replicas: int = Field(1, ge=1, le=MAX_REPLICAS)
    """The number of gateway pods."""
    resources: Resources = Resources()
    """The gateway container's resources. Its memory budget is derived from the memory limit. If unset, it
    requests 100m of CPU and 448Mi of memory, with a limit of 1472Mi. In front of cells, it requests 256Mi
    with a limit of 512Mi."""
    pod_template: PodTemplate = {}
    """A template that is merged into the gateway's pods. The container is named `gateway`."""
    service: GatewayService = GatewayService()
    """The Service in front of the gateway. It has the pipeline's name, and listens on port 8000."""
    model_aliases: list[ModelName] = Field([], max_length=16)
    """Other names that clients may send as `model`, such as `tts-1` or `whisper-1`. A change restarts no
    stage."""
    playground: bool = False
    """Whether the gateway serves a page at `/` for trying the pipeline. `omnistage run` always does."""
    media_hosts: list[MediaHost] = Field([], max_length=64)
    """The hosts from which media URLs may be fetched, in lower case. `cdn.example.com` allows http and https
    on their default ports, and `minio.storage:9000` allows only that port. `*.example.com` allows every name
    that ends in `.example.com`. If unset, media must be sent inside the request."""
    cors_origins: list[Origin] = Field([], max_length=64)
    """The origins of the web pages that may call the API from a browser (CORS), such as
    `https://app.example.com`, `http://localhost:3000` or `https://*.example.com`. `*` allows every page. If
    unset, no other site may call the API."""
    api_key_secret: SecretKey | None = None
    """The Secret with the API keys that clients may send as a bearer token, one on each line. A change to the
    Secret takes effect with no restart. If unset, no key is required."""
    allow_from: list[Annotated[Json, _UNCHECKED_OBJECT]] = Field([], max_length=64)
    """The clients that the pipeline's NetworkPolicy admits, each written as an entry of an ingress rule's
    `from`. If unset, the namespace's own policies apply. If the namespace has none, every client may
    connect."""
    max_requests: int = Field(2048, ge=1, le=1_000_000)
    """The most requests that one gateway pod has in flight. Further requests are rejected with HTTP 429."""
    wake_seconds: int = Field(120, ge=0, le=86400)
    """How long a request waits for a stage that is scaling up from zero, before it is rejected with HTTP
    503."""


class PipelineSpec(base.CamelModel):
    """The desired state of an OmniPipeline."""

    # `resolved.resolve` keeps its result here. Unlike a private attribute, a slot is not copied or compared.
    __slots__ = ("_resolved",)

    model_config = ConfigDict(json_schema_extra=cel_rules.SCHEMA)

    model: ModelName
    """The model, as a Hugging Face hub id or as an absolute path in a mounted volume. A stage may name its
    own model."""
    model_revision: ModelName = "main"
    """The branch, tag or commit of `model`."""
    served_model_name: ModelName | None = None
    """The name that clients send as `model`. If unset, it is the value of `model`."""
    runtime: Runtime | None = None
    """The software that runs the stages. If unset, it is `vllm-omni` for a `pipeline`, and `native` for a
    `topology`."""
    pipeline: str | None = Field(None, min_length=1, max_length=256)
    """One of vLLM-Omni's pipelines, which `omnistage catalog` lists. If `runtime: vllm-omni` is set, it may
    also be another name or be unset. The stages are then taken from `deploy`."""
    topology: Topology | None = None
    """The model's stages, and the edges between them. Set either this or `pipeline`."""
    deploy: Deploy = Deploy()
    """How the stages are sized and connected, in the format of vLLM-Omni's deploy files. If unset, the
    pipeline's default deploy file is used."""
    stage_overrides: Annotated[
        dict[Annotated[str, Field(pattern=STAGE_ID_PATTERN)], StageKeys], _UNCHECKED_OBJECT
    ] = {}
    """Deploy settings for each stage, by stage id, in the format of vLLM-Omni's `--stage-overrides`. They
    take precedence over every deploy value, including those of platform overlays."""
    placement: Placement = Placement()
    """Which hardware the stages may use."""
    stages: list[StageOptions] = Field([], max_length=MAX_STAGES)
    """The Kubernetes settings of individual stages, by name."""
    replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """The number of cells. Each is a complete vLLM-Omni server. Native stages use `num_replicas` instead."""
    autoscaling: Autoscaling | None = None
    """Scales the number of cells by their load. For native stages, set `autoscaling` in `stages`."""
    suspend: bool = False
    """If true, every pod is drained and stopped, which frees the devices. The Service and the numbers of
    replicas are kept."""
    rollout: Rollout = Rollout()
    """How the running pods are replaced after a change."""
    timeouts: Timeouts = Timeouts()
    """The time limits for draining, for a stalled engine and for queued requests. A change replaces the
    pods."""
    tracing: Tracing | None = None
    """Where OpenTelemetry traces are sent. A change replaces the pods."""
    rdma_resource: str | None = Field(None, pattern=RESOURCE_PATTERN, max_length=317)
    """The extended resource that gives a pod an RDMA device, such as `rdma/hca_shared_devices_a`. If it is
    set, the network connectors in `deploy` use RDMA. Otherwise they use TCP."""
    voices: Voices | None = None
    """Where uploaded voices are kept. If unset, uploads are rejected. Only `vllm-omni` has this field."""
    pod_template: PodTemplate = {}
    """A template that is merged into every stage pod. The container is named `stage`."""
    model_cache: ModelCache = ModelCache()
    """Where downloaded models are kept."""
    hub_token_secret: SecretKey | None = None
    """The Secret with the Hugging Face token, for gated and private models."""
    priority_class_name: ObjectName | None = None
    """The PriorityClass of the stage and gateway pods. The pipeline preempts pods of lower priority, unless
    the class has `preemptionPolicy: Never`."""
    startup_timeout_seconds: int = Field(1800, ge=10, le=86400)
    """How long a pod may take to download, load and warm up before it is restarted."""
    gateway: Gateway = Gateway()
    """The settings of the gateway, which serves the OpenAI-compatible API."""

    def options(self, name: str) -> StageOptions:
        """Return the entry of `stages` for this stage, or an entry with the defaults."""
        written = next((stage for stage in self.stages if stage.name == name), None)
        return written or StageOptions(name=name)


class Metadata(base.CamelModel):
    """The part of an object's metadata that Omnistage reads."""

    model_config = ConfigDict(extra="ignore")

    name: ObjectName
    namespace: str = Field("default", pattern=NAMESPACE_PATTERN, max_length=63)
    uid: str = ""
    labels: Json | None = None
    annotations: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _reject_misspelt_fields(cls, given: Any) -> Any:
        """The API server adds fields of its own, so only a likely misspelling of a field is rejected."""
        written = ("name", "namespace", "labels", "annotations")
        if isinstance(given, dict):
            misspelt = [key for key in given if get_close_matches(str(key).lower(), written, cutoff=0.8)]
            base.reject_unknown(misspelt, written)
        return given


class OmniPipeline(base.CamelModel):
    """A multi-stage model, served by one pinned pod for each stage behind an OpenAI-compatible Service."""

    api_version: Literal["omnistage.io/v1alpha1"]
    kind: Literal["OmniPipeline"]
    metadata: Metadata
    spec: PipelineSpec
    status: Json = {}
