"""Turns a checked spec into what pods run: the shared graph, the groups of stages, and their settings.

Everything here is pure, and answers for any spec that `loading.parse` accepted.
"""

from collections import Counter, defaultdict

from omnistage_api import Json, wiring
from omnistage_api.contract import native_connectors
from omnistage_api.platforms import Platform
from omnistage_api.resolution import cell_splits, edges, grouping, sizing, sources, weights
from omnistage_api.resolution.stage_groups import StageGroup
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import obstacles

runtime = sources.runtime
stages = sources.stages

_DEFAULT_UTILIZATION = 0.9


def graph(spec: PipelineSpec) -> wiring.Graph:
    sized = sizing.of(spec)
    return wiring.Graph(
        served_model_name=spec.served_model_name or spec.model,
        async_chunk=sized.async_chunk,
        stages=[_graph_stage(spec, sized, stage) for stage in sized.stages],
        runtime=runtime(spec),
        keeps_voices=spec.voices is not None,
    )


def _graph_stage(spec: PipelineSpec, sized: sizing.Sized, stage: sizing.Stage) -> wiring.GraphStage:
    own = stage.topology
    filled: Json = {
        "model": own.model or spec.model,
        "model_revision": own.model_revision or ("main" if own.model else spec.model_revision),
        "edge": {},
        "connectors": {},
    }
    for source in own.input_sources:
        written = next(iter(edges.connectors(sized, sized.stages[source], stage)), {})
        connector, extra = wiring.EdgeConnector(), written.get("extra") or {}
        if runtime(spec) == "native":
            connector, extra = native_connectors.split_extra(written, rdma=spec.rdma_resource is not None)
        filled["edge"] |= extra
        if connector != wiring.EdgeConnector():
            filled["connectors"][str(source)] = connector
    return wiring.GraphStage.model_validate(own.model_dump() | filled)


def is_cpu_stage(spec: PipelineSpec, stage_id: int) -> bool:
    return sizing.of(spec).stages[stage_id].on_cpu


def overlay_platforms(spec: PipelineSpec) -> set[Platform]:
    return set(sources.deploy_values(spec).get("platforms", ()))


def kv_edges(spec: PipelineSpec, entry: Accelerator) -> set[tuple[int, int]]:
    """The edges, as (sender, receiver), that carry a KV cache."""
    return {(sender.id, receiver.id) for sender, receiver in edges.kv(sizing.on(spec, entry))}


def obstacle(spec: PipelineSpec, entry: Accelerator) -> str | None:
    """Why the stages that may use this entry cannot run on it."""
    sentences = (found.sentence(entry.platform) for found in obstacles.on(spec, entry))
    return next(sentences, None) or native_connectors.obstacle(spec, entry)


def groups(spec: PipelineSpec, entry: Accelerator) -> list[StageGroup]:
    """What the pods hold when the stages run on this entry. They may differ between platforms."""
    sized = sizing.placed(spec, entry).stages
    if runtime(spec) == "vllm-omni":
        spec = cell_splits.laid_out(spec, entry)
    return [_group(spec, pod, sized, entry.platform) for pod in grouping.pods(spec, entry)]


def stage_settings(
    stage: sizing.Stage, platform: Platform, visible: list[int] | None
) -> wiring.StageSettings:
    return wiring.StageSettings(
        stage_id=stage.id,
        platform=platform,
        visible_devices=visible,
        env=stage.env,
        engine_args=stage.engine_args,
        default_sampling_params=stage.sampling,
    )


def _group(
    spec: PipelineSpec, pod: grouping.Pod, sized: list[sizing.Stage], platform: Platform
) -> StageGroup:
    ids = tuple(stage.id for stage in pod.stages)
    download = weights.download_size(spec, pod.stages, sized)
    host_weights = sum(
        weights.in_host_memory(spec, stage, on_cpu=stage.on_cpu or platform == "cpu")
        for stage, _ in pod.processes
    )
    if platform == "cpu":
        on_cpu = wiring.UnitSettings(stages=[stage_settings(sized[n], platform, None) for n in ids])
        return StageGroup(
            ids, pod.replicas, 0, on_cpu, None, None, (), False, host_weights=host_weights, download=download
        )
    sizes = {stage.name: weights.footprint(spec, stage) for stage in pod.stages if not stage.on_cpu}
    footprints = tuple(size for size in sizes.values() if size)
    load: Counter[int] = Counter()
    shares: dict[int, float] = defaultdict(float)
    for stage, devices in pod.processes:
        share = stage.engine_args.get("gpu_memory_utilization")
        for device in devices:
            shares[device] += share or _DEFAULT_UTILIZATION * stage.fills_its_share
        if size := sizes.get(stage.name):
            load.update(dict.fromkeys(devices, size.on_device))
    return StageGroup(
        stage_ids=ids,
        replicas=pod.replicas,
        devices=pod.devices,
        unit=wiring.UnitSettings(stages=[_in_pod(stage, pod, platform) for stage in pod.stages]),
        weights=max(load.values(), default=None),
        min_memory=max([*load.values(), *(size.min_memory for size in footprints)], default=None),
        unsized=tuple(name for name, size in sizes.items() if size is None),
        fp8=any(weights.is_fp8(spec, stage) for stage in pod.stages if not stage.on_cpu),
        utilization=round(max(shares.values(), default=0), 6),
        footprints=footprints,
        host_weights=host_weights,
        download=download,
    )


def _in_pod(stage: sizing.Stage, pod: grouping.Pod, platform: Platform) -> wiring.StageSettings:
    if stage.on_cpu:
        return stage_settings(stage, "cpu", None)
    own = [process.devices for process in pod.processes if process.stage is stage]
    # A process that uses all of the pod's devices is left with whatever the device plugin set up.
    whole = len(own) == 1 and len(own[0]) == pod.devices
    return stage_settings(stage, platform, None if whole else [n for devices in own for n in devices])
