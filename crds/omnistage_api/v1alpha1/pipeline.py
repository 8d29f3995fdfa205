"""The OmniPipeline: the one resource that a user writes."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, WithJsonSchema, model_validator

from omnistage_api import Json
from omnistage_api.platforms import Platform
from omnistage_api.quantities import Memory, Quantity
from omnistage_api.v1alpha1 import base, cel_rules
from omnistage_api.v1alpha1.deploy import MAX_REPLICAS, Deploy, Tuning
from omnistage_api.v1alpha1.pod_templates import PodTemplate
from omnistage_api.v1alpha1.policies import Autoscaling, Rollout, Timeouts, Tracing
from omnistage_api.v1alpha1.topology import MAX_STAGES, ModelName, StageName, Topology

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
NAMESPACE_PATTERN = rf"^{_LABEL}$"
NAME_PATTERN = rf"^{_LABEL}(\.{_LABEL})*$"
RESOURCE_PATTERN = rf"^{_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"
KEY_PATTERN = r"^[-._a-zA-Z0-9]+$"
ObjectName = Annotated[str, Field(pattern=NAME_PATTERN, max_length=253)]
# After a wildcard the last label begins with a letter, so that it cannot stand for addresses.
_HOST = rf"{_LABEL}(\.{_LABEL})*|\*(\.{_LABEL})*\.[a-z]([-a-z0-9]*[a-z0-9])?|\[[0-9a-f:.]+\]"
MEDIA_HOST_PATTERN = rf"^({_HOST})(:[1-9][0-9]{{0,4}})?$"
MediaHost = Annotated[str, Field(pattern=MEDIA_HOST_PATTERN, max_length=259)]
ORIGIN_PATTERN = rf"^(\*|[a-z][-+.a-z0-9]*://({_HOST})(:[1-9][0-9]{{0,4}})?)$"
Origin = Annotated[str, Field(pattern=ORIGIN_PATTERN, max_length=300)]
STAGE_ID_PATTERN = r"^(0|[1-9][0-9]?)$"
Runtime = Literal["native", "vllm-omni"]
Layout = Literal["ByDevice", "PerStage", "SharedClaim", "SinglePod"]

# Further copies of the deploy schema would triple the CRD. The loader checks these as it does `spec.deploy`.
_OPEN = WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})


class Resources(base.CamelModel):
    """A container's requests and limits."""

    requests: dict[str, Quantity] = {}
    """What the container is guaranteed, and what placement counts."""
    limits: dict[str, Quantity] = {}
    """What the container may not exceed. Files in /dev/shm count as memory."""


class Accelerator(base.CamelModel):
    """One kind of hardware that stages may run on, with its own settings."""

    platform: Platform
    """The kind of hardware. It selects the deploy overlay and the image."""
    products: list[Annotated[str, Field(min_length=1, max_length=63)]] = Field([], max_length=32)
    """The devices to use, such as `H100` or `910B3`: whole names, in any letter case. Unset, any."""
    min_memory: Memory | None = None
    """The least memory of each device, such as `80GB` or `64Gi`."""
    deploy: Annotated[Deploy, _OPEN] = Deploy()
    """Deploy values for stages on this entry, laid over `spec.deploy` as a child of `base_config` is."""
    image: str | None = Field(None, min_length=1)
    """The runtime image, in place of the chart's image for this platform."""
    pod_template: PodTemplate = {}
    """Merged into the pods that use this entry, such as a nodeSelector or a runtimeClassName."""


Accelerators = Annotated[list[Accelerator], Field(max_length=8)]


class Placement(base.CamelModel):
    """Which hardware the stages may use, and how they are grouped into pods."""

    accelerators: Accelerators = []
    """Where stages may run, in order of preference. Unset: `cuda` and the platforms that the deploy spec has
    an overlay for, then any other accelerator. `cpu` is used only when it is named."""
    layout: Layout | None = None
    """Which stages share a pod. `ByDevice`: those that name a common device. `PerStage`: none, and each has
    devices of its own. `SharedClaim`: none, and they share devices through a ResourceClaim. `SinglePod`: all.
    Unset, it is `ByDevice`, or `SinglePod` for a vLLM-Omni pipeline that cannot be split."""
    strategy: Literal["Pack", "Spread"] = "Pack"
    """`Pack` fills nodes, so that large free ones stay whole. `Spread` puts replicas on different nodes."""
    when_full: Literal["Wait", "Provision"] = "Wait"
    """With no room, `Wait` creates no pod. `Provision` creates unpinned ones for a cluster autoscaler."""
    provision_timeout_seconds: int = Field(900, ge=5, le=86400)
    """How long `Provision` may hold some of a pipeline's devices while it waits for the rest."""
    lost_node_seconds: int = Field(10, ge=0, le=86400)
    """How long a node may be marked not ready before its stages are placed again."""


class StageOptions(base.CamelModel):
    """The Kubernetes settings of one stage."""

    name: StageName
    """The topology's `model_stage` that this entry is for."""
    accelerators: Accelerators = []
    """In place of `placement.accelerators`. A stage that has its own gets its own pod."""
    weights_size: Memory | None = None
    """The size of the stage's weights before they are split across devices, such as `60GB`, in place of the
    size that Omnistage knows. A device that is too small for its share is never chosen."""
    resources: Resources = Resources()
    """CPU, memory and other resources. Devices follow from the deploy spec, and do not belong here. CPU,
    memory and ephemeral storage that are not set get a request that follows from the weights."""
    pod_template: PodTemplate = {}
    """Merged into this stage's pods, after every other template. The container is named `stage`."""
    autoscaling: Autoscaling | None = None
    """Scales this native stage, and those that share its pod, by its load."""


class ModelCache(base.CamelModel):
    """The volume that keeps downloaded models, and whether the hub may be called."""

    claim_name: ObjectName | None = None
    """A PersistentVolumeClaim, mounted at /models, that keeps downloads in its `hub` folder. Unset, each pod
    downloads for itself."""
    offline: bool = False
    """Never call the hub: a model that is not in the cache fails at once."""


class Voices(base.CamelModel):
    """Where uploaded voices are kept."""

    claim_name: ObjectName
    """A PersistentVolumeClaim. Cells on different nodes need one that is ReadWriteMany."""


class SecretKey(base.CamelModel):
    """A reference to one key of a Secret."""

    name: ObjectName
    """A Secret in the pipeline's namespace."""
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
    """The gateway container's resources. Its memory budget follows the memory limit. Unset, it requests 100m
    of CPU and 448Mi of memory, with a limit of 1472Mi. In front of cells, those are 256Mi and 512Mi."""
    pod_template: PodTemplate = {}
    """Merged into the gateway's pods. The container is named `gateway`."""
    service: GatewayService = GatewayService()
    """The Service in front of the gateway. It has the pipeline's name, and listens on port 8000."""
    model_aliases: list[ModelName] = Field([], max_length=16)
    """Other names that clients may send as `model`, such as `tts-1` or `whisper-1`. A change restarts no
    stage."""
    playground: bool = False
    """Whether the gateway serves a page at `/` for trying the pipeline. `omnistage run` always does."""
    media_hosts: list[MediaHost] = Field([], max_length=64)
    """The hosts from which media URLs are fetched, in lower case. `cdn.example.com` allows http
    and https on their own ports, and `minio.storage:9000` only that port. `*.example.com` allows every name
    that ends in `.example.com`. Unset, the gateway takes only data in the request."""
    cors_origins: list[Origin] = Field([], max_length=64)
    """The origins of the web pages that may call the API from a browser, such as `https://app.example.com`,
    `http://localhost:3000` or `https://*.example.com`. `*` allows every page. Unset, no other site may."""
    api_key_secret: SecretKey | None = None
    """The keys that clients may send as a bearer token, one to a line. A change to the Secret takes effect
    with no restart. Unset, no key is asked for."""
    allow_from: list[Annotated[Json, _OPEN]] = Field([], max_length=64)
    """The clients that the pipeline's NetworkPolicy admits, each as an entry of a rule's `from`. Unset, the
    namespace's own policies decide, and if it has none, everyone may connect."""
    max_requests: int = Field(2048, ge=1, le=1_000_000)
    """The requests that one gateway pod has open at a time. Beyond that the answer is 429."""
    wake_seconds: int = Field(120, ge=0, le=86400)
    """How long a request is held for a stage that is waking from zero, before the answer is 503."""


class PipelineSpec(base.CamelModel):
    """The desired state of an OmniPipeline."""

    # `resolved.resolve` keeps its result here. Unlike a private attribute, a slot is not copied or compared.
    __slots__ = ("_resolved",)

    model_config = ConfigDict(json_schema_extra=cel_rules.SCHEMA)

    model: ModelName
    """A hub id, or an absolute path in a mounted volume. Stages may name their own."""
    model_revision: ModelName = "main"
    """The branch, tag or commit of `model`."""
    served_model_name: ModelName | None = None
    """The name that clients send as `model`. Unset, it is `model`."""
    runtime: Runtime | None = None
    """What runs the stages. Unset, it is `vllm-omni` for a `pipeline`, and `native` for a `topology`."""
    pipeline: str | None = Field(None, min_length=1, max_length=256)
    """One of vLLM-Omni's pipelines, as `omnistage catalog` lists them. With `runtime: vllm-omni` written out,
    it may be another or none, and the stages are then those of `deploy`."""
    topology: Topology | None = None
    """What the model is: its stages, and what flows between them. In place of `pipeline`."""
    deploy: Deploy = Deploy()
    """How the stages are sized and wired, in the keys of vLLM-Omni's deploy files. Unset, it is the
    pipeline's own deploy file."""
    stage_overrides: Annotated[dict[Annotated[str, Field(pattern=STAGE_ID_PATTERN)], Tuning], _OPEN] = {}
    """Stage keys by stage id, as vLLM-Omni's `--stage-overrides` takes them. They beat every deploy value,
    platform overlays included."""
    placement: Placement = Placement()
    """Which hardware the stages may use."""
    stages: list[StageOptions] = Field([], max_length=MAX_STAGES)
    """The Kubernetes side of each stage, by name."""
    replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """The number of cells, each a whole vLLM-Omni server. Native stages have `num_replicas` instead."""
    autoscaling: Autoscaling | None = None
    """Scales the cells by their load. Native stages each have their own, in `stages`."""
    suspend: bool = False
    """Drain and stop every pod, which frees the devices. The Service and the counts of replicas stay."""
    rollout: Rollout = Rollout()
    """How a change reaches the running pods."""
    timeouts: Timeouts = Timeouts()
    """How long the pods drain, stall and queue. A change replaces them."""
    tracing: Tracing | None = None
    """Where OpenTelemetry traces are sent. A change replaces the pods."""
    rdma_resource: str | None = Field(None, pattern=RESOURCE_PATTERN, max_length=317)
    """The extended resource that gives a pod an RDMA device, such as `rdma/hca_shared_devices_a`. A network
    connector that `deploy` names then uses RDMA, and otherwise TCP."""
    voices: Voices | None = None
    """Where uploaded voices are kept. Unset, uploads are refused. For `vllm-omni` only."""
    pod_template: PodTemplate = {}
    """Merged into every stage pod. The container is named `stage`."""
    model_cache: ModelCache = ModelCache()
    """Where downloaded models are kept."""
    hub_token_secret: SecretKey | None = None
    """The Hugging Face token, for gated and private models."""
    priority_class_name: ObjectName | None = None
    """The PriorityClass of the stage and gateway pods."""
    startup_timeout_seconds: int = Field(1800, ge=10, le=86400)
    """How long a pod may take to download, load and warm up before it is restarted."""
    gateway: Gateway = Gateway()
    """The OpenAI-compatible front end."""

    def options(self, name: str) -> StageOptions:
        return next((stage for stage in self.stages if stage.name == name), None) or StageOptions(name=name)


class Metadata(base.CamelModel):
    """The part of an object's metadata that Omnistage reads."""

    model_config = ConfigDict(extra="ignore")

    name: ObjectName
    namespace: str = Field("default", pattern=NAMESPACE_PATTERN, max_length=63)
    uid: str = ""
    annotations: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_near_misses(cls, given: Any) -> Any:
        """The API server adds fields of its own, so only a likely slip of a written one is refused."""
        written = ("name", "namespace", "labels", "annotations")
        if isinstance(given, dict):
            slips = [key for key in given if get_close_matches(str(key).lower(), written, cutoff=0.8)]
            base.refuse_unknown(slips, written)
        return given


class OmniPipeline(base.CamelModel):
    """A multi-stage model, served by one pinned pod for each stage behind an OpenAI-compatible Service."""

    api_version: Literal["omnistage.io/v1alpha1"]
    kind: Literal["OmniPipeline"]
    metadata: Metadata
    spec: PipelineSpec
    status: Json = {}
