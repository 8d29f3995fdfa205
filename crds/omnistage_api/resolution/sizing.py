"""Each stage's final deploy values on one platform, by vLLM-Omni's precedence.

Lowest first: `base_config`, pipeline-wide keys, the stage's keys, the platform's overlay, stage overrides,
and for sampling, the topology's constraints. tests/support/upstream compares the result with upstream's own.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from omnistage_api import Json, catalogue, wiring, yaml_scalars
from omnistage_api.platforms import Platform
from omnistage_api.resolution import merging, parallelism, sources
from omnistage_api.v1alpha1 import deploy, topology
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec

PIPELINE_WIDE = (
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
WIRING = ("input_connectors", "output_connectors")
PLACING = ("devices", "num_replicas", "env")
NOT_FOR_ENGINES = {"stage_id", "async_chunk", "default_sampling_params", *WIRING, *PLACING}


@dataclass(frozen=True)
class Stage:
    topology: topology.TopologyStage
    on_cpu: bool
    devices: tuple[int, ...]
    """As written: a pool for all replicas, a pattern for the first, or nothing."""
    replicas: int
    parallel: parallelism.Parallelism
    async_chunk: bool
    env: dict[str, str]
    engine_args: Json
    sampling: Json
    written_sampling: Json
    """Before the topology's constraints, which differ between upstream's releases."""
    input_connectors: Json
    output_connectors: Json

    @property
    def id(self) -> int:
        return self.topology.stage_id

    @property
    def name(self) -> str:
        return self.topology.model_stage

    @property
    def fills_its_share(self) -> bool:
        """Whether vLLM takes all of `gpu_memory_utilization`, with a KV cache in what the weights leave."""
        return self.topology.execution_type == "llm_ar" and "kv_cache_memory_bytes" not in self.engine_args

    def parallel_size(self, key: str) -> int:
        return int((self.engine_args.get("parallel_config") or {}).get(key) or self.engine_args.get(key) or 1)

    def replica_devices(self, replica: int = 0) -> list[int]:
        width = self.parallel.width
        if len(self.devices) > width:
            return list(self.devices[replica * width : (replica + 1) * width])
        return [number + replica * width for number in self.devices]

    def settings(self, platform: Platform, visible: list[int] | None) -> wiring.StageSettings:
        return wiring.StageSettings(
            stage_id=self.id,
            platform=platform,
            visible_devices=visible,
            env=self.env,
            engine_args=self.engine_args,
            default_sampling_params=self.sampling,
        )

    def without_devices(self) -> "Stage":
        return replace(self, on_cpu=True, devices=())


class Sized(NamedTuple):
    stages: list[Stage]
    async_chunk: bool
    model_runner: str
    connectors: dict[str, Json]
    listed_edges: list[tuple[object, object]]


def on(spec: PipelineSpec, entry: Accelerator) -> Sized:
    return of(spec, entry.platform, entry)


def placed(spec: PipelineSpec, entry: Accelerator) -> Sized:
    """As `on`, but a stage on the CPU takes the CPU's overlay, also in a pod that has accelerators."""
    sized = on(spec, entry)
    if entry.platform == "cpu" or not any(stage.on_cpu for stage in sized.stages):
        return sized
    on_cpu = of(spec, "cpu", entry).stages
    stages = [on_cpu[stage.id].without_devices() if stage.on_cpu else stage for stage in sized.stages]
    return sized._replace(stages=stages)


def of(spec: PipelineSpec, platform: Platform | None = None, entry: Accelerator | None = None) -> Sized:
    values = sources.deploy_values(spec, entry)
    overlay = values.get("platforms", {}).get(platform, {})
    stages = sources.stages(spec)
    native = sources.runtime(spec) == "native"
    async_chunk = values.get("async_chunk", True) and (native or len(stages) > 1)
    shared = {key: values[key] for key in PIPELINE_WIDE if key in values}
    known, fields = sources.catalogued(spec), catalogue.for_spec(spec).stage_keys
    own, overlaid = _by_id(values), _by_id(overlay)
    sized = []
    for stage in stages:
        keys = _unnested(own.get(stage.stage_id, {}), fields)
        if overlay.get("model_runner") == "v1":
            # From 0.32 a stage may name its own runner, but not against its platform's.
            keys["engine_extras"].pop("model_runner", None)
        # Upstream passes over an overlay for a stage that the file does not list.
        if stage.stage_id in overlaid and (native or stage.stage_id in own):
            keys = _overlaid(keys, overlaid[stage.stage_id], fields)
        inherited = _inherited(shared, stage) if native else shared
        extras = keys.pop("engine_extras")
        keys = _set(inherited | _set(keys) | extras)
        if known and known.kv[stage.stage_id]:
            keys["omni_kv_config"] = known.kv[stage.stage_id]
        if overrides := spec.stage_overrides.get(str(stage.stage_id)):
            keys = _overridden(keys, _set(deploy.values(overrides)), stage)
        sized.append(_stage(stage, keys, async_chunk, native))
    runner = overlay.get("model_runner") or values.get("model_runner", "v1")
    listed = [(edge.get("from"), edge.get("to")) for edge in values.get("edges", ())]
    return Sized(sized, async_chunk, runner, values.get("connectors", {}), listed)


def _inherited(shared: Json, stage: topology.TopologyStage) -> Json:
    """In the native runtime. The other pipeline-wide keys mean something only to vLLM."""
    if stage.engine_name == "diffusers":
        return {key: shared[key] for key in ("dtype", "quantization") if key in shared}
    return shared if stage.execution_type == "llm_ar" else {}


def _by_id(values: Json) -> dict[int, Json]:
    return {entry["stage_id"]: entry for entry in values.get("stages", ())}


def _set(values: Json | None) -> Json:
    return {key: value for key, value in (values or {}).items() if value is not None}


def _unnested(entry: Json, fields: frozenset[str]) -> Json:
    """A stage's entry with `runtime` and `engine_args` unpacked, and the engine's own keys set aside."""
    args = entry.get("engine_args") or {}
    placing = {key: value for key, value in _set(entry.get("runtime")).items() if key in PLACING}
    flat = merging.deep({key: entry[key] for key in entry if key not in ("runtime", "engine_args")}, args)
    loose = {key: flat.pop(key) for key in list(flat) if key not in fields}
    return flat | placing | {"engine_extras": merging.deep(entry.get("engine_extras") or {}, loose)}


def _overlaid(keys: Json, entry: Json, fields: frozenset[str]) -> Json:
    if entry.get("engine_args") is not None:
        runtime = _set(entry.get("runtime"))
        entry = entry["engine_args"] | {key: runtime[key] for key in PLACING if key in runtime}
    result = dict(keys)
    # Upstream goes by the written order, which the API server does not keep.
    for key, value in sorted(entry.items()):
        if key in (*WIRING, "runtime") or (value is None and key in ("devices", "env", "engine_extras")):
            continue
        if key not in fields:
            result["engine_extras"] = result["engine_extras"] | {key: value}
        elif key in (*merging.MERGED_KEYS, "env") and _are_mappings(result.get(key), value):
            result[key] = result[key] | value
        else:
            result[key] = value
    return result


def _are_mappings(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


def _overridden(keys: Json, overrides: Json, stage: topology.TopologyStage) -> Json:
    if stage.execution_type == "diffusion":
        # The nested form beats the flat one, so that is where a typed size must go.
        flat = (parallelism.LLM_KEYS | parallelism.DIFFUSION_KEYS) - {"parallel_config"}
        if sizes := {key: overrides.pop(key) for key in sorted(flat & overrides.keys())}:
            if sizes.keys() & set(parallelism.SEQUENCE_DEGREES) and "sequence_parallel_size" not in sizes:
                degrees = keys | _set(keys.get("parallel_config")) | sizes
                only = {key: degrees.get(key) for key in parallelism.SEQUENCE_DEGREES}
                sizes["sequence_parallel_size"] = parallelism.of(only, diffusion=True).width
            overrides = merging.deep({"parallel_config": sizes}, overrides)
    whole = {key: overrides[key] for key in ("omni_kv_config",) if key in overrides}
    return merging.deep(keys, overrides) | whole


def _stage(stage: topology.TopologyStage, keys: Json, async_chunk: bool, native: bool) -> Stage:
    args = {key: value for key, value in keys.items() if key not in NOT_FOR_ENGINES}
    devices = _text(keys.get("devices", ""))
    builtin = topology.BUILTIN_ENGINES.get(stage.engine_name)
    sampling = keys.get("default_sampling_params", {})
    return Stage(
        topology=stage,
        on_cpu=devices == "cpu" or bool(builtin and builtin.cpu_only),
        devices=() if devices in ("", "cpu") else tuple(map(int, devices.split(","))),
        replicas=keys.get("num_replicas", 1),
        parallel=parallelism.of(args, stage.execution_type == "diffusion"),
        async_chunk=async_chunk and keys.get("async_chunk", True),
        env={name: _text(value) for name, value in _set(keys.get("env")).items()},
        engine_args=args,
        # A native stage reads the constraints from the graph, since they also bind requests.
        sampling=sampling if native else _constrained(sampling, stage.sampling_constraints),
        written_sampling=sampling,
        input_connectors=keys.get("input_connectors", {}),
        output_connectors=keys.get("output_connectors", {}),
    )


def _text(value: str | int | float) -> str:
    return value if isinstance(value, str) else yaml_scalars.as_text(value)


def _constrained(sampling: Json, constraints: Json) -> Json:
    """Constraints win, but stop tokens add up."""
    own, required = sampling.get("stop_token_ids"), constraints.get("stop_token_ids")
    if isinstance(own, list) and isinstance(required, list):
        constraints = constraints | {"stop_token_ids": own + [n for n in required if n not in own]}
    return sampling | constraints
