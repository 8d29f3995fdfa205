"""Each stage's final deploy values on one platform, by vLLM-Omni's order of precedence.

From the lowest precedence to the highest: `base_config`, pipeline-wide keys, the stage's keys, the platform's
overlay, stage overrides, and for sampling, the topology's constraints. The integration tests compare the
result with that of vLLM-Omni's own loader.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from omnistage_api import Json, wiring, yaml_scalars
from omnistage_api.platforms import Platform
from omnistage_api.resolution import merging, parallelism
from omnistage_api.resolution.sources import Sources
from omnistage_api.runtimes import RuntimeTraits
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.topology import BUILTIN_ENGINES, TopologyStage

PIPELINE_WIDE_KEYS = (
    "dtype",
    "quantization",
    "trust_remote_code",
    "distributed_executor_backend",
    "enable_prefix_caching",
    "enable_chunked_prefill",
    "data_parallel_size",
    "pipeline_parallel_size",
    "active_stream_window",
    "custom_voice_dir",
)
"""The top-level keys of a deploy file that a stage inherits."""
CONNECTOR_KEYS = ("input_connectors", "output_connectors")
PROCESS_KEYS = ("devices", "num_replicas", "env")
"""The keys that describe a stage's processes. They may also be nested under `runtime`."""
NON_ENGINE_KEYS = {"stage_id", "async_chunk", "default_sampling_params", *CONNECTOR_KEYS, *PROCESS_KEYS}


@dataclass(frozen=True)
class SizedStage:
    """One stage with its final deploy values."""

    topology: TopologyStage
    on_cpu: bool
    devices: tuple[int, ...]
    """The device numbers as written: those of all replicas, those of the first replica, or none."""
    replicas: int
    parallel: parallelism.Parallelism
    async_chunk: bool
    env: dict[str, str]
    engine_args: Json
    sampling: Json
    written_sampling: Json
    """The sampling parameters without the topology's constraints, which vary with vLLM-Omni's release."""
    input_connectors: Json
    output_connectors: Json

    @property
    def id(self) -> int:
        return self.topology.stage_id

    @property
    def name(self) -> str:
        return self.topology.model_stage

    @property
    def is_diffusion(self) -> bool:
        return self.topology.execution_type == "diffusion"

    @property
    def allocates_whole_share(self) -> bool:
        """Whether vLLM allocates all of `gpu_memory_utilization`, by filling it up with a KV cache."""
        return self.topology.execution_type == "llm_ar" and "kv_cache_memory_bytes" not in self.engine_args

    def parallel_argument(self, key: str) -> Any:
        """Return an engine argument that may also be in `parallel_config`, where it takes precedence."""
        return (self.engine_args.get("parallel_config") or {}).get(key) or self.engine_args.get(key)

    def parallel_size(self, key: str) -> int:
        return int(self.parallel_argument(key) or 1)

    def replica_devices(self, replica: int = 0) -> list[int]:
        """Return the device numbers of one replica."""
        world_size = self.parallel.world_size
        if len(self.devices) > world_size:
            return list(self.devices[replica * world_size : (replica + 1) * world_size])
        return [number + replica * world_size for number in self.devices]

    def settings(self, platform: Platform, visible_devices: list[int] | None) -> wiring.StageSettings:
        """Return the settings with which the stage's process is started."""
        return wiring.StageSettings(
            stage_id=self.id,
            platform=platform,
            visible_devices=visible_devices,
            env=self.env,
            engine_args=self.engine_args,
            default_sampling_params=self.sampling,
        )

    def without_devices(self) -> Self:
        return replace(self, on_cpu=True, devices=())


class PipelineSizing(NamedTuple):
    """The final deploy values of a whole pipeline on one platform."""

    stages: Sequence[SizedStage]
    async_chunk: bool
    model_runner: str
    connectors: dict[str, Json]
    """The connectors by their alias."""
    listed_edges: Sequence[tuple[object, object]]
    """The `from` and `to` of each item of `edges`, as written."""


def derive(sources: Sources, values: Json, overlay: Json) -> PipelineSizing:
    """Return the sizing that a merged deploy file gives, with one of its overlays applied.

    Call `ResolvedPipeline.sizing` instead, which caches the result.
    """
    runtime = sources.runtime
    can_stream = runtime.streams_single_stage or len(sources.stages) > 1
    async_chunk = values.get("async_chunk", True) and can_stream
    stages = [
        _sized_stage(stage, _final_keys(sources, stage, values, overlay), async_chunk, runtime)
        for stage in sources.stages
    ]
    return PipelineSizing(
        stages=stages,
        async_chunk=async_chunk,
        model_runner=overlay.get("model_runner") or values.get("model_runner", "v1"),
        connectors=values.get("connectors", {}),
        listed_edges=[(edge.get("from"), edge.get("to")) for edge in values.get("edges", ())],
    )


def _final_keys(sources: Sources, stage: TopologyStage, values: Json, overlay: Json) -> Json:
    """Return one flat mapping of a stage's keys, with every layer applied."""
    fields = sources.catalogue.stage_keys
    entry = merging.stages_by_id(values).get(stage.stage_id)
    keys = _flattened(entry or {}, fields)

    if overlay.get("model_runner") == "v1":
        # From vLLM-Omni 0.32 a stage may name its own runner, unless its platform requires v1.
        keys["engine_extras"].pop("model_runner", None)
    overlay_entry = merging.stages_by_id(overlay).get(stage.stage_id)
    if overlay_entry and (entry or sources.runtime.overlays_unlisted_stages):
        keys = _with_overlay(keys, overlay_entry, fields)

    inherited = {key: values[key] for key in _inherited_keys(sources.runtime, stage) if key in values}
    extras = keys.pop("engine_extras")
    keys = _not_null(inherited | _not_null(keys) | extras)

    known = sources.catalogue_pipeline
    if known and known.kv[stage.stage_id]:
        keys["omni_kv_config"] = known.kv[stage.stage_id]
    if overrides := sources.spec.stage_overrides.get(str(stage.stage_id)):
        keys = _with_overrides(keys, _not_null(deploy.values(overrides)), stage)
    return keys


def _inherited_keys(runtime: RuntimeTraits, stage: TopologyStage) -> Sequence[str]:
    """Return the pipeline-wide keys that reach the stage. Most of them mean something only to vLLM."""
    if not runtime.filters_pipeline_wide_keys:
        return PIPELINE_WIDE_KEYS
    if stage.engine_name == "diffusers":
        return ("dtype", "quantization")
    return PIPELINE_WIDE_KEYS if stage.execution_type == "llm_ar" else ()


def _not_null(values: Json | None) -> Json:
    return {key: value for key, value in (values or {}).items() if value is not None}


def _flattened(entry: Json, fields: frozenset[str]) -> Json:
    """Return a stage's entry with `runtime` and `engine_args` unpacked.

    The keys that are not among vLLM-Omni's `fields` are moved to `engine_extras`.
    """
    process_keys = {
        key: value for key, value in _not_null(entry.get("runtime")).items() if key in PROCESS_KEYS
    }
    top_level = {key: value for key, value in entry.items() if key not in ("runtime", "engine_args")}
    flat = merging.deep(top_level, entry.get("engine_args") or {})
    known = {key: value for key, value in flat.items() if key in fields}
    unknown = {key: value for key, value in flat.items() if key not in fields}
    extras = merging.deep(entry.get("engine_extras") or {}, unknown)
    return known | process_keys | {"engine_extras": extras}


def _with_overlay(keys: Json, entry: Json, fields: frozenset[str]) -> Json:
    if entry.get("engine_args") is not None:
        runtime = _not_null(entry.get("runtime"))
        entry = entry["engine_args"] | {key: runtime[key] for key in PROCESS_KEYS if key in runtime}
    result = dict(keys)
    # vLLM-Omni applies the keys in their written order, which the API server does not keep.
    for key, value in sorted(entry.items()):
        if key in (*CONNECTOR_KEYS, "runtime"):
            continue
        if value is None and key in ("devices", "env", "engine_extras"):
            continue
        are_mappings = isinstance(result.get(key), dict) and isinstance(value, dict)
        if key not in fields:
            result["engine_extras"] = result["engine_extras"] | {key: value}
        elif key in (*merging.MERGED_KEYS, "env") and are_mappings:
            result[key] = result[key] | value
        else:
            result[key] = value
    return result


def _with_overrides(keys: Json, overrides: Json, stage: TopologyStage) -> Json:
    if stage.execution_type == "diffusion":
        overrides = _with_nested_sizes(keys, overrides)
    merged = merging.deep(keys, overrides)
    if "omni_kv_config" in overrides:
        merged["omni_kv_config"] = overrides["omni_kv_config"]
    return merged


def _with_nested_sizes(keys: Json, overrides: Json) -> Json:
    """Return a diffusion stage's overrides with their parallel sizes moved into `parallel_config`.

    A size in `parallel_config` takes precedence over a top-level one, so it must be replaced there.
    """
    size_keys = parallelism.ALL_KEYS - {"parallel_config"}
    sizes = {key: overrides[key] for key in sorted(size_keys & overrides.keys())}
    if not sizes:
        return overrides
    others = {key: value for key, value in overrides.items() if key not in sizes}
    changes_a_degree = any(key in sizes for key in parallelism.SEQUENCE_DEGREES)
    if changes_a_degree and "sequence_parallel_size" not in sizes:
        final = keys | _not_null(keys.get("parallel_config")) | sizes
        degrees = {key: final.get(key) for key in parallelism.SEQUENCE_DEGREES}
        sizes["sequence_parallel_size"] = parallelism.from_arguments(degrees, is_diffusion=True).world_size
    return merging.deep({"parallel_config": sizes}, others)


def _sized_stage(stage: TopologyStage, keys: Json, async_chunk: bool, runtime: RuntimeTraits) -> SizedStage:
    engine_args = {key: value for key, value in keys.items() if key not in NON_ENGINE_KEYS}
    devices = _as_text(keys.get("devices", ""))
    builtin = BUILTIN_ENGINES.get(stage.engine_name)
    written_sampling = keys.get("default_sampling_params", {})
    sampling = written_sampling
    if runtime.merges_sampling_constraints:
        sampling = _with_constraints(written_sampling, stage.sampling_constraints)
    return SizedStage(
        topology=stage,
        on_cpu=devices == "cpu" or bool(builtin and builtin.cpu_only),
        devices=() if devices in ("", "cpu") else tuple(map(int, devices.split(","))),
        replicas=keys.get("num_replicas", 1),
        parallel=parallelism.from_arguments(engine_args, is_diffusion=stage.execution_type == "diffusion"),
        async_chunk=async_chunk and keys.get("async_chunk", True),
        env={name: _as_text(value) for name, value in _not_null(keys.get("env")).items()},
        engine_args=engine_args,
        sampling=sampling,
        written_sampling=written_sampling,
        input_connectors=keys.get("input_connectors", {}),
        output_connectors=keys.get("output_connectors", {}),
    )


def _as_text(value: str | int | float) -> str:
    return value if isinstance(value, str) else yaml_scalars.as_text(value)


def _with_constraints(sampling: Json, constraints: Json) -> Json:
    """Return the sampling parameters with the constraints applied. The stop tokens of both are kept."""
    own = sampling.get("stop_token_ids")
    required = constraints.get("stop_token_ids")
    if isinstance(own, list) and isinstance(required, list):
        missing = [token for token in required if token not in own]
        constraints = constraints | {"stop_token_ids": own + missing}
    return sampling | constraints
