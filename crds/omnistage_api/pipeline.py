"""The OmniPipeline: the one resource that a user writes."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from omnistage_api import Json, base
from omnistage_api.deploy import MAX_REPLICAS, Deploy
from omnistage_api.platforms import Platform
from omnistage_api.quantities import Quantity
from omnistage_api.templates import PodTemplate
from omnistage_api.topology import MAX_STAGES, ModelName, StageName, Topology

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
NAMESPACE_PATTERN = rf"^{_LABEL}$"
NAME_PATTERN = rf"^{_LABEL}(\.{_LABEL})*$"
KEY_PATTERN = r"^[-._a-zA-Z0-9]+$"
ObjectName = Annotated[str, Field(pattern=NAME_PATTERN, max_length=253)]


class Resources(base.CamelModel):
    requests: dict[str, Quantity] = {}
    """What the container is guaranteed, and what placement counts."""
    limits: dict[str, Quantity] = {}
    """What the container may not exceed. Files in /dev/shm count as memory."""


class Accelerator(base.CamelModel):
    platform: Platform
    """The kind of hardware. It selects the deploy overlay and the image."""
    image: str | None = Field(None, min_length=1)
    """The runtime image, in place of the chart's image for this platform."""
    pod_template: PodTemplate = {}
    """Merged into the pods that use this entry, such as a nodeSelector or a runtimeClassName."""


Accelerators = Annotated[list[Accelerator], Field(max_length=8)]


class Placement(base.CamelModel):
    accelerators: Accelerators = []
    """Where stages may run, in order of preference. Unset: `cuda` and the platforms that the deploy spec has
    an overlay for, then any other accelerator. `cpu` is used only when it is named."""


class StageOptions(base.CamelModel):
    name: StageName
    """The topology's `model_stage` that this entry is for."""
    accelerators: Accelerators = []
    """In place of `placement.accelerators`. A stage that has its own gets its own pod."""
    resources: Resources = Resources()
    """CPU, memory and other resources. Devices follow from the deploy spec, and do not belong here."""
    pod_template: PodTemplate = {}
    """Merged into this stage's pods, after every other template. The container is named `stage`."""


class ModelCache(base.CamelModel):
    claim_name: ObjectName | None = None
    """A PersistentVolumeClaim, mounted at /models, that keeps downloads in its `hub` folder. Unset, each pod
    downloads for itself."""
    offline: bool = False
    """Never call the hub: a model that is not in the cache fails at once."""


class SecretKey(base.CamelModel):
    name: ObjectName
    """A Secret in the pipeline's namespace."""
    key: str = Field("token", pattern=KEY_PATTERN, max_length=253)
    """The key inside the Secret."""


class GatewayService(base.CamelModel):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type."""
    annotations: dict[str, str] = {}
    """The Service's annotations."""


class Gateway(base.CamelModel):
    replicas: int = Field(1, ge=1, le=MAX_REPLICAS)
    """The number of gateway pods."""
    resources: Resources = Resources()
    """The gateway container's resources. Unset, it requests 100m of CPU and 128Mi of memory."""
    pod_template: PodTemplate = {}
    """Merged into the gateway's pods. The container is named `gateway`."""
    service: GatewayService = GatewayService()
    """The Service in front of the gateway. It has the pipeline's name, and listens on port 8000."""


class PipelineSpec(base.CamelModel):
    model_config = ConfigDict(
        json_schema_extra=base.rules(
            (
                ".deploy.stages",
                "!has(self.deploy) || !has(self.deploy.stages)"
                " || self.deploy.stages.all(s, s.stage_id < size(self.topology.stages))",
                "every stage_id must be one of spec.topology.stages",
            ),
            (
                ".stages",
                "!has(self.stages)"
                " || self.stages.all(s, self.topology.stages.exists(t, t.model_stage == s.name))",
                "every name must be a model_stage of spec.topology.stages",
            ),
            (
                ".stages",
                "!has(self.stages) || self.stages.all(s, self.stages.exists_one(t, t.name == s.name))",
                "give each name one entry",
            ),
        )
    )

    model: ModelName
    """A hub id, or an absolute path in a mounted volume. Stages may name their own."""
    model_revision: ModelName = "main"
    """The branch, tag or commit of `model`."""
    served_model_name: ModelName | None = None
    """The name that clients send as `model`. Unset, it is `model`."""
    runtime: Literal["native"] = "native"
    """What runs the stages."""
    topology: Topology
    """What the model is: its stages, and what flows between them."""
    deploy: Deploy = Deploy()
    """How the stages are sized and wired, in the keys of vLLM-Omni's deploy files."""
    placement: Placement = Placement()
    """Which hardware the stages may use."""
    stages: list[StageOptions] = Field([], max_length=MAX_STAGES)
    """The Kubernetes side of each stage, by name."""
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
