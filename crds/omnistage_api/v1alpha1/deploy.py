"""`spec.deploy`: how the stages are sized and connected, in the format of vLLM-Omni's deploy files.

These models hold one layer as it was written. A layer is one source of values, such as `spec.deploy` or the
`deploy` of an accelerator entry. A key that is absent stays None or empty, so that it cannot hide the value
of a `base_config`. `resolution.sizing` merges the layers.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from omnistage_api import Json, json_tree, yaml_scalars
from omnistage_api.platforms import Platform
from omnistage_api.v1alpha1 import base, topology

MAX_REPLICAS = 256
MAX_CONNECTORS = 16
MAX_DEVICES = 4096
"""The most devices that all the replicas of one stage may have together."""
DEVICES_PATTERN = r"^(cpu| *[0-9]{1,4} *(, *[0-9]{1,4} *)*)$"
ENV_NAME_PATTERN = r"^[^=\x00]+$"
NULL = "<null>"
"""Stands for null in deploy values, since a plain `kubectl apply` removes a real null."""
NESTING_KEYS = ("engine_args", "engine_extras", "runtime", "parallel_config")
"""The keys of a stage under which further keys of the stage may be nested."""


def _scalar_text(value: Any) -> Any:
    """Read a number or a boolean as its text.

    `validation.literals` rejects such a value in `env`, unless the pipeline already had it.
    """
    return yaml_scalars.as_text(value) if isinstance(value, int | float) else value


Devices = Annotated[
    str,
    Field(pattern=DEVICES_PATTERN, max_length=6 * MAX_DEVICES),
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
Replicas = Annotated[int, Field(ge=1, le=MAX_REPLICAS)]
Runner = Literal["v1", "v2"]


class Connector(base.SnakeModel):
    """A transport between two stages, with its settings."""

    name: str | None = Field(None, min_length=1, max_length=256)
    """The transport. The native runtime has `SharedMemoryConnector`, `TcpConnector`, `NixlConnector` and
    `MooncakeTransferEngineConnector`. If unset, it uses shared memory inside a pod, and TCP between pods."""
    extra: Json = {}
    """Settings for the transport and the receiving engine, such as `codec_chunk_frames`."""


def _alias_or_inline(value: Any) -> Any:
    if isinstance(value, dict):
        Connector.model_validate(value)
    elif not isinstance(value, str) or value == NULL:
        raise ValueError("should be a connector's alias")
    return value


ConnectorRef = Annotated[
    str | Json,
    BeforeValidator(_alias_or_inline),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),
]


class StageKeys(base.SnakeModel):
    """The keys that size one stage, in a deploy file or in `stageOverrides`."""

    model_config = ConfigDict(extra="allow")

    devices: Devices | None = None
    """Device numbers such as "0,1", or `cpu`. Stages that name the same number share a pod and that device.
    If unset, the stage gets as many devices of its own as its parallel sizes need."""
    env: dict[EnvName, EnvValue] = {}
    """Environment variables of the stage's process, taken literally. Quote numbers and booleans."""
    default_sampling_params: Json = {}
    """Sampling parameters for requests that do not set them."""
    tensor_parallel_size: Size | None = None
    """The number of devices that each layer is split across."""
    pipeline_parallel_size: Size | None = None
    """The number of groups that the layers are split into."""
    data_parallel_size: Size | None = None
    """The number of copies of the model inside one replica."""
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    """The fraction of each device's memory that vLLM may use."""
    max_num_seqs: int | None = Field(None, ge=1)
    """The largest number of requests in one batch."""

    @model_validator(mode="after")
    def _check_what_resolution_reads(self) -> Self:
        if self.model_extra and not isinstance(self, _CheckedKeys):
            _CheckedKeys.model_validate(_with_nulls(self.model_extra))
        return self


class _CheckedKeys(StageKeys):
    """The engine's keys that Omnistage itself reads, at any depth. The CRD does not check them."""

    num_replicas: Replicas | None = None
    async_chunk: bool | None = None
    data_parallel_size_local: int | None = Field(None, ge=0, le=1024)
    sequence_parallel_size: Size | None = None
    ulysses_degree: Size | None = None
    ring_degree: Size | None = None
    allgather_degree: Size | None = None
    cfg_parallel_size: Size | None = None
    use_hsdp: bool | None = None
    hsdp_shard_size: int | None = Field(None, ge=-1, le=1024)
    hsdp_replicate_size: Size | None = None
    enable_expert_parallel: bool | None = None
    cpu_offload_gb: float | None = Field(None, ge=0, le=1 << 20)
    input_connectors: dict[str, ConnectorRef] = {}
    output_connectors: dict[str, ConnectorRef] = {}
    omni_kv_config: Json = {}
    kv_transfer_config: Json = {}
    parallel_config: "_CheckedKeys | None" = None
    engine_args: "_CheckedKeys | None" = None
    engine_extras: "_CheckedKeys | None" = None
    runtime: "_CheckedKeys | None" = None


class StageEntry(StageKeys):
    """A stage's entry in an overlay. Keys that are not listed here are passed to the stage's engine."""

    stage_id: topology.StageId
    """The id of the stage that this entry is for."""


class DeployStage(StageEntry):
    """A stage's entry in a deploy file. Keys that are not listed here are passed to the stage's engine."""

    num_replicas: Replicas | None = None
    """The number of replicas. `kubectl scale` on the OmniStage overrides it until this field is next changed.
    Default: 1."""
    input_connectors: dict[str, ConnectorRef] = {}
    """The connector on the incoming edge, as `from_stage_N: alias`."""
    output_connectors: dict[str, ConnectorRef] = {}
    """The connector on the outgoing edge, as `to_stage_N: alias`."""


_ONE_ENTRY_EACH = base.rules(
    (
        ".stages",
        "!has(self.stages) || self.stages.all(s, self.stages.exists_one(t, t.stage_id == s.stage_id))",
        "give each stage_id one entry",
    )
)


class Overlay(base.SnakeModel):
    """The deploy values for one platform."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_ONE_ENTRY_EACH)

    model_runner: Runner | None = None
    """For `vllm-omni`: the model runner on this platform."""
    stages: list[StageEntry] = Field([], max_length=topology.MAX_STAGES)
    """Values that replace each stage's own. `env` and `default_sampling_params` are merged by key."""


class Deploy(base.SnakeModel):
    """The content of one deploy file."""

    # Open, because later releases of vLLM-Omni add keys. Validation reports the unknown ones.
    model_config = ConfigDict(extra="allow", json_schema_extra=_ONE_ENTRY_EACH)

    base_config: str | None = Field(None, min_length=1, max_length=256)
    """For `vllm-omni`: a deploy file that vLLM-Omni ships, into which these values are merged. `omnistage
    catalog --files` lists the files."""
    pipeline: str | None = Field(None, min_length=1, max_length=256)
    """For `vllm-omni`: the pipeline that these values were written for."""
    async_chunk: bool | None = None
    """Whether a stage starts on the first chunk from its input stage. If false, it waits for the last chunk.
    Default: true."""
    connectors: dict[str, Connector] = Field({}, max_length=MAX_CONNECTORS)
    """The connectors, by the alias with which stages refer to them."""
    stages: list[DeployStage] = Field([], max_length=topology.MAX_STAGES)
    """The sizing of each stage."""
    platforms: dict[Platform, Overlay] = Field({}, max_length=8)
    """Overlays by platform. An overlay applies to the stages that are placed on its platform."""
    dtype: str | None = None
    """The data type of every stage that does not set its own. In the native runtime, `llm_ar` stages inherit
    all the pipeline-wide engine keys, and `diffusers` stages inherit only this and `quantization`."""
    quantization: str | None = None
    """The quantization method of every stage that does not set its own."""
    trust_remote_code: bool | None = None
    """Whether stages may run code that comes with their model."""
    distributed_executor_backend: str | None = None
    """The vLLM executor of every stage that does not set its own."""
    enable_prefix_caching: bool | None = None
    """Whether prefix caching is enabled in every stage that does not set it."""
    enable_chunked_prefill: bool | None = None
    """Whether chunked prefill is enabled in every stage that does not set it."""
    data_parallel_size: Size | None = None
    """The data parallel size of every stage that does not set its own."""
    pipeline_parallel_size: Size | None = None
    """The pipeline parallel size of every stage that does not set its own."""
    model_runner: Runner | None = None
    """For `vllm-omni`: the model runner. `v2` does not run on `npu` or `xpu`. Default: "v1"."""
    session_mode: Literal["turn", "duplex"] | None = None
    """For `vllm-omni`: whether a session is turn-based, or takes input while it produces output (duplex)."""
    duplex_session: Json = {}
    """For `vllm-omni`: the limits of duplex sessions."""
    active_stream_window: int | None = Field(None, ge=0)
    """For `vllm-omni`: the most streams that stage 1 serves at once, or 0 for no limit."""
    custom_voice_dir: str | None = None
    """For `vllm-omni`: a folder of voices, in a mounted volume."""
    edges: list[Json] | None = Field(None, max_length=topology.MAX_STAGES)
    """For `vllm-omni`: edges, as `{from: N, to: M}`, that use shared memory if they name no connector."""

    def stage(self, stage_id: int) -> DeployStage:
        """Return the stage's entry in this layer alone."""
        listed = (stage for stage in self.stages if stage.stage_id == stage_id)
        return next(listed, None) or DeployStage(stage_id=stage_id)


def values(layer: base.SnakeModel) -> Json:
    """Return the keys that a layer sets, as the plain mapping that a deploy file would hold.

    A key that has its default value is left out, and each `NULL` becomes None.
    """
    return _with_nulls(layer.model_dump(exclude_defaults=True))


def _with_nulls(written: Json) -> Json:
    decoded: Json = json_tree.rewritten(written, lambda _, value: None if value == NULL else value)
    return decoded
