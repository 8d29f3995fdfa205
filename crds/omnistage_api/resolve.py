"""Turns a checked spec into what pods run: the shared graph, the groups of stages, and their settings."""

from collections.abc import Sequence

from omnistage_api import Json, deploy, topology, wiring
from omnistage_api.pipeline import PipelineSpec
from omnistage_api.platforms import Platform


def graph(spec: PipelineSpec) -> wiring.Graph:
    return wiring.Graph(
        served_model_name=spec.served_model_name or spec.model,
        async_chunk=spec.deploy.async_chunk,
        stages=[_graph_stage(spec, stage) for stage in spec.topology.stages],
    )


def _graph_stage(spec: PipelineSpec, stage: topology.TopologyStage) -> wiring.GraphStage:
    revision = stage.model_revision or ("main" if stage.model else spec.model_revision)
    filled = {"model": stage.model or spec.model, "model_revision": revision, "edge": _edge(spec, stage)}
    return wiring.GraphStage.model_validate(stage.model_dump() | filled)


def edge_aliases(spec: PipelineSpec, stage_id: int) -> set[str]:
    """The connectors that the two ends of a stage's incoming edge name."""
    if stage_id == 0:
        return set()
    receiver, sender = spec.deploy.stage(stage_id), spec.deploy.stage(stage_id - 1)
    return {*receiver.input_connectors.values(), *sender.output_connectors.values()}


def _edge(spec: PipelineSpec, stage: topology.TopologyStage) -> Json:
    aliases = edge_aliases(spec, stage.stage_id)
    return spec.deploy.connectors[aliases.pop()].extra if aliases else {}


def is_cpu_stage(spec: PipelineSpec, stage_id: int) -> bool:
    builtin = topology.BUILTIN_ENGINES.get(spec.topology.stages[stage_id].engine_name)
    return spec.deploy.stage(stage_id).devices == "cpu" or bool(builtin and builtin.cpu_only)


def groups(spec: PipelineSpec) -> list[tuple[int, ...]]:
    """The stages of each pod: one, unless several name the same device."""
    found: list[tuple[set[int], set[int]]] = []
    for stage in spec.topology.stages:
        members = {stage.stage_id}
        apart = spec.options(stage.model_stage).accelerators
        devices = set() if apart else set(replica_devices(spec.deploy.stage(stage.stage_id)))
        for other in [group for group in found if group[1] & devices]:
            found.remove(other)
            members, devices = members | other[0], devices | other[1]
        found.append((members, devices))
    return sorted(tuple(sorted(members)) for members, _ in found)


def replica_devices(stage: deploy.DeployStage, replica: int = 0) -> list[int]:
    """The devices of one replica. The list is either a pool for all replicas, or a pattern for the first."""
    numbers, width = deploy.device_numbers(stage), deploy.width(stage)
    if len(numbers) > width:
        return numbers[replica * width : (replica + 1) * width]
    return [number + replica * width for number in numbers]


def settings(
    spec: PipelineSpec, stage_id: int, platform: Platform, visible: list[int] | None = None
) -> wiring.StageSettings:
    stage = spec.deploy.stage_on(stage_id, platform)
    is_llm = spec.topology.stages[stage_id].execution_type == "llm_ar"
    return wiring.StageSettings(
        stage_id=stage_id,
        platform=platform,
        visible_devices=visible,
        env=stage.env,
        engine_args=(spec.deploy.shared_args if is_llm else {}) | stage.engine_args,
        default_sampling_params=stage.default_sampling_params,
    )


def unit(spec: PipelineSpec, stage_ids: Sequence[int], platform: Platform) -> tuple[wiring.Unit, int]:
    """One pod's settings on a platform, with devices renumbered from 0, and how many devices it needs."""
    if platform == "cpu":
        return wiring.Unit(stages=[settings(spec, stage_id, platform) for stage_id in stage_ids]), 0
    stages = [spec.deploy.stage_on(stage_id, platform) for stage_id in stage_ids]
    named = {stage.stage_id: replica_devices(stage) or list(range(deploy.width(stage))) for stage in stages}
    held = sorted({number for numbers in named.values() for number in numbers})
    members = []
    for stage_id, numbers in named.items():
        # A stage that uses all of the pod's devices is left with whatever the device plugin set up.
        visible = [held.index(number) for number in numbers] if len(numbers) < len(held) else None
        members.append(settings(spec, stage_id, platform, visible))
    return wiring.Unit(stages=members), len(held)
