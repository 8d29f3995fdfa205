"""How a model is sized and wired, in the keys of vLLM-Omni's deploy files."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema

from omnistage_api import Json, base, scalars, topology
from omnistage_api.platforms import Platform

MAX_REPLICAS = 256
_PARALLEL_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
DEVICES_PATTERN = r"^(cpu| *[0-9]{1,4} *(, *[0-9]{1,4} *)*)$"
ENV_NAME_PATTERN = r"^[^=\x00]+$"


def _scalar_text(value: Any) -> Any:
    """YAML reads `0` and `true` as a number and a boolean, where these fields mean their text."""
    return scalars.as_text(value) if isinstance(value, int | float) else value


Devices = Annotated[
    str,
    Field(pattern=DEVICES_PATTERN),
    BeforeValidator(_scalar_text),
    WithJsonSchema(
        {"x-kubernetes-int-or-string": True, "pattern": DEVICES_PATTERN, "minimum": 0, "maximum": 9999}
    ),
]
EnvName = Annotated[str, Field(pattern=ENV_NAME_PATTERN)]
EnvValue = Annotated[
    str,
    Field(pattern=r"^[^\x00]*$"),
    BeforeValidator(_scalar_text),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),
]
Size = Annotated[int, Field(ge=1, le=1024)]


class Sizing(base.SnakeModel):
    """Keys that are not listed here go to the stage's engine as arguments."""

    model_config = ConfigDict(extra="allow")

    stage_id: topology.StageId
    """The topology's stage that this entry sizes."""
    devices: Devices | None = None
    """Device numbers such as "0,1", or `cpu`. Stages that name the same number share a pod and that device.
    Unset, the stage has devices of its own, as many as its parallel sizes need."""
    env: dict[EnvName, EnvValue] = {}
    """Environment variables of the stage's process, taken literally."""
    default_sampling_params: Json = {}
    """Sampling parameters for requests that do not set them."""
    tensor_parallel_size: Size | None = None
    """The number of devices that each layer is split across."""
    pipeline_parallel_size: Size | None = None
    """The number of groups that the layers are split into."""
    data_parallel_size: Size | None = None
    """The number of copies of the model inside one replica."""
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    """The share of each device's memory that vLLM may plan with."""
    max_num_seqs: int | None = Field(None, ge=1)
    """The largest number of requests in one batch."""

    @property
    def engine_args(self) -> Json:
        typed = {*_PARALLEL_SIZES, "gpu_memory_utilization", "max_num_seqs"}
        return self.model_dump(include=typed, exclude_none=True) | (self.model_extra or {})


class DeployStage(Sizing):
    """Keys that are not listed here go to the stage's engine as arguments."""

    num_replicas: int = Field(1, ge=1, le=MAX_REPLICAS)
    """The number of pods. `kubectl scale` on the OmniStage overrides it until it is next changed."""
    input_connectors: dict[str, str] = {}
    """The connector on the incoming edge, as `from_stage_N: alias`."""
    output_connectors: dict[str, str] = {}
    """The connector on the outgoing edge, as `to_stage_N: alias`."""


class Connector(base.SnakeModel):
    name: Literal["TcpConnector"] = "TcpConnector"
    """The transport."""
    extra: Json = {}
    """Settings for the receiving engine, such as `codec_chunk_frames`."""


_ONE_ENTRY_EACH = base.rules(
    (
        ".stages",
        "!has(self.stages) || self.stages.all(s, self.stages.exists_one(t, t.stage_id == s.stage_id))",
        "give each stage_id one entry",
    )
)


class Overlay(base.SnakeModel):
    model_config = ConfigDict(json_schema_extra=_ONE_ENTRY_EACH)

    stages: list[Sizing] = Field([], max_length=topology.MAX_STAGES)
    """Values that replace the stage's own. `env` and `default_sampling_params` merge by key."""


class Deploy(base.SnakeModel):
    model_config = ConfigDict(json_schema_extra=_ONE_ENTRY_EACH)

    async_chunk: bool = True
    """Whether a stage starts on its feeder's first chunk. If false, it waits for the last."""
    connectors: dict[str, Connector] = Field({}, max_length=topology.MAX_STAGES)
    """Connectors by alias. An edge that names none uses TCP."""
    stages: list[DeployStage] = Field([], max_length=topology.MAX_STAGES)
    """The sizing of each stage."""
    platforms: dict[Platform, Overlay] = Field({}, max_length=8)
    """Overlays by platform, applied to a stage that is placed on that platform."""
    dtype: str | None = None
    """The data type of every `llm_ar` stage that does not set its own."""
    quantization: str | None = None
    """The quantization method of every `llm_ar` stage that does not set its own."""
    trust_remote_code: bool | None = None
    """Whether `llm_ar` stages may run code that comes with their model."""
    distributed_executor_backend: str | None = None
    """The vLLM executor of every `llm_ar` stage that does not set its own."""
    enable_prefix_caching: bool | None = None
    """Prefix caching, for every `llm_ar` stage that does not set it."""
    enable_chunked_prefill: bool | None = None
    """Chunked prefill, for every `llm_ar` stage that does not set it."""

    @property
    def shared_args(self) -> Json:
        structure = {"async_chunk", "connectors", "stages", "platforms"}
        return self.model_dump(exclude=structure, exclude_none=True)

    def stage(self, stage_id: int) -> DeployStage:
        listed = (stage for stage in self.stages if stage.stage_id == stage_id)
        return next(listed, None) or DeployStage(stage_id=stage_id)

    def stage_on(self, stage_id: int, platform: Platform | None) -> DeployStage:
        """The stage's entry with the platform's overlay applied."""
        merged = self.stage(stage_id).model_dump()
        for overlay in self.platforms[platform].stages if platform in self.platforms else ():
            if overlay.stage_id == stage_id:
                given = overlay.model_dump(exclude_none=True)
                by_key = {key: merged[key] | given[key] for key in ("env", "default_sampling_params")}
                merged |= given | by_key
        return DeployStage.model_validate(merged)


def width(stage: Sizing) -> int:
    """The number of devices that one replica of the stage uses."""
    return math.prod(getattr(stage, size) or 1 for size in _PARALLEL_SIZES)


def device_numbers(stage: Sizing) -> list[int]:
    return [] if stage.devices in (None, "cpu") else [int(part) for part in str(stage.devices).split(",")]
