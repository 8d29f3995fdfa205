"""Finds what keeps the stages from starting once their values are resolved for a platform.

An obstacle rules out one accelerator entry. `validation.feasibility` decides when it also rejects the spec.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from omnistage_api import errors
from omnistage_api.contract.native_connectors import SHARED_MEMORY
from omnistage_api.platforms import Platform
from omnistage_api.resolution import edges, grouping
from omnistage_api.resolution.cell_splits import SplitConflict
from omnistage_api.resolution.grouping import PodShape
from omnistage_api.resolution.sizing import PipelineSizing, SizedStage
from omnistage_api.resolution.sources import Sources
from omnistage_api.runtimes import RuntimeTraits
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec

_PLATFORMS_WITHOUT_RUNNER_V2 = ("npu", "xpu")


class Obstacle(NamedTuple):
    """One reason why some stages cannot run as they are sized, with its remedy."""

    stages: Sequence[SizedStage]
    key: str | None
    """The deploy key that the message is about, in the first of `stages`. If it is None, the message itself
    says what it is about."""
    message: str

    def sentence(self, platform: Platform) -> str:
        subject = f"{self.key} of {self.stages[0].name}: " if self.key else ""
        return f"It cannot run on {platform}: {subject}{self.message}."


def find(
    sources: Sources,
    sized: PipelineSizing,
    platform: Platform | None,
    split_conflicts: Callable[[], Sequence[SplitConflict]],
) -> list[Obstacle]:
    """Return the obstacles of a sizing.

    `split_conflicts` is called only for a cell that has no other obstacle.
    """
    runtime = sources.runtime
    found = [obstacle for stage in sized.stages for obstacle in _device_lists(stage, runtime)]
    if not found:
        found += _shared_pods(sources, sized, platform)
    found += _connector_references(sized, runtime)
    found += _kv_tensor_sizes(sized)
    found += _chunk_streaming(sources, sized)
    if runtime.runs_cells and not found:
        found += [_split_obstacle(sources.spec, conflict) for conflict in split_conflicts()]
    if sized.model_runner == "v2" and platform in _PLATFORMS_WITHOUT_RUNNER_V2:
        remedy = f"set deploy.platforms.{platform}.model_runner to v1"
        found.append(
            Obstacle(sized.stages, None, f"vLLM-Omni has no model_runner v2 on this platform; {remedy}")
        )
    return found


def relevant_to(spec: PipelineSpec, entry: Accelerator, found: Sequence[Obstacle]) -> list[Obstacle]:
    """Return those of the obstacles that are about a stage which may use this entry."""
    with_this_entry = {options.name for options in spec.stages if entry in options.accelerators}
    with_other_entries = {options.name for options in spec.stages if options.accelerators} - with_this_entry
    shared_entries = spec.placement.accelerators
    is_only_for_named_stages = with_this_entry and shared_entries and entry not in shared_entries

    def may_use_entry(stage: SizedStage) -> bool:
        return (
            stage.name in with_this_entry
            if is_only_for_named_stages
            else stage.name not in with_other_entries
        )

    return [obstacle for obstacle in found if any(map(may_use_entry, obstacle.stages))]


def overcommitted_device(pod: PodShape, count_unused_shares: bool) -> Obstacle | None:
    """Return an obstacle if the `gpu_memory_utilization` of the stages on a device adds up to more than 1.

    Without `count_unused_shares`, only the stages that allocate their whole share count.
    """
    stages_by_device: dict[int, list[SizedStage]] = defaultdict(list)
    for stage, devices in pod.processes:
        is_counted = stage.allocates_whole_share or count_unused_shares
        if is_counted and "gpu_memory_utilization" in stage.engine_args:
            for device in devices:
                stages_by_device[device].append(stage)
    for stages in stages_by_device.values():
        total = round(sum(stage.engine_args["gpu_memory_utilization"] for stage in stages), 6)
        if total > 1:
            message = f"{_names(stages)} take {total:g} of one device's memory"
            return Obstacle(stages, None, f"{message}; lower their gpu_memory_utilization")
    return None


def shared_memory_between_pods(
    spec: PipelineSpec, sized: PipelineSizing, pods: Sequence[PodShape]
) -> str | None:
    """Return a sentence on a native edge that names shared memory but runs between pods.

    It is not part of `find`, because such an edge works under `omnistage run`, which has no pods.
    """
    ids_by_pod = [{stage.id for stage in pod.stages} for pod in pods]
    if spec.placement.layout == "SharedClaim":
        # Stages that share devices through a claim still have a pod each.
        ids_by_pod = []
    for sender, receiver in edges.pairs(sized):
        names = [connector.get("name") for connector in edges.connectors(sized, sender, receiver)]
        is_in_one_pod = any({sender.id, receiver.id} <= stage_ids for stage_ids in ids_by_pod)
        if SHARED_MEMORY in names and not is_in_one_pod:
            return (
                f"The edge from {sender.name} to {receiver.name} runs between pods, which {SHARED_MEMORY} "
                "cannot join; remove the connector's name, or set layout: SinglePod."
            )
    return None


def _device_lists(stage: SizedStage, runtime: RuntimeTraits) -> Iterator[Obstacle]:
    count = len(stage.devices)
    world_size = stage.parallel.world_size
    total = world_size * stage.replicas
    if stage.parallel.conflict:
        yield Obstacle([stage], None, f"in {stage.name}, {stage.parallel.conflict}")
    elif total > deploy.MAX_DEVICES:
        message = f"{stage.name} would take more than {deploy.MAX_DEVICES:,} devices"
        yield Obstacle([stage], None, f"{message}; lower its parallel sizes or num_replicas")
    elif not count:
        return
    elif stage.on_cpu:
        yield Obstacle([stage], "devices", "this stage runs on the CPU; remove it, or set it to cpu")
    elif _repeats_a_device(stage, runtime):
        yield Obstacle([stage], "devices", "names a device twice; list each once")
    elif count not in (world_size, total):
        needed = f"the parallel sizes need {world_size} for each replica"
        yield Obstacle([stage], "devices", f"lists {count}, but {needed}; change devices or those sizes")
    elif runtime.runs_cells and count < total and max(stage.devices) >= world_size:
        remedy = f"list {total}, or number them from 0"
        yield Obstacle(
            [stage], "devices", f"lists the devices of only one of {stage.replicas} replicas; {remedy}"
        )


def _repeats_a_device(stage: SizedStage, runtime: RuntimeTraits) -> bool:
    """Return whether the stage's `devices` has a number twice where that is not allowed.

    Two replicas in a cell may share a device. Replicas that are separate pods cannot.
    """
    if runtime.runs_cells:
        device_lists = [stage.replica_devices(replica) for replica in range(stage.replicas)]
    else:
        device_lists = [list(stage.devices)]
    return any(len(set(devices)) < len(devices) for devices in device_lists)


def _shared_pods(sources: Sources, sized: PipelineSizing, platform: Platform | None) -> Iterator[Obstacle]:
    runtime = sources.runtime
    layout = sources.spec.placement.layout
    for stages in grouping.stages_by_pod(sources, layout, sized.stages):
        replica_counts = {stage.replicas for stage in stages}
        if not runtime.runs_cells and len(replica_counts) > 1:
            shared = "pod" if layout == "SinglePod" else "device"
            remedy = "so they scale together; give them the same num_replicas"
            yield Obstacle(stages, None, f"{_names(stages)} share a {shared}, {remedy}")
        elif platform != "cpu":
            pod = grouping.pod_shape(sources, layout, stages)
            if obstacle := overcommitted_device(pod, not runtime.allows_unused_memory_shares):
                yield obstacle


def _connector_references(sized: PipelineSizing, runtime: RuntimeTraits) -> Iterator[Obstacle]:
    pairs = edges.pairs(sized)
    for stage in sized.stages:
        incoming = {f"from_stage_{sender.id}": (sender, stage) for sender, end in pairs if end is stage}
        outgoing = {f"to_stage_{receiver.id}": (stage, receiver) for end, receiver in pairs if end is stage}
        for field, known_edges in (("input_connectors", incoming), ("output_connectors", outgoing)):
            for key, reference in getattr(stage, field).items():
                if key not in known_edges:
                    remedy = f"use {' or '.join(known_edges)}" if known_edges else "remove it"
                    yield Obstacle([stage], f"{field}.{key}", f"no such edge; {remedy}")
                elif message := _reference_error(sized, reference, known_edges[key], runtime):
                    yield Obstacle([stage], f"{field}.{key}", message)


def _reference_error(
    sized: PipelineSizing, reference: object, edge: tuple[SizedStage, SizedStage], runtime: RuntimeTraits
) -> str | None:
    if isinstance(reference, str) and reference not in sized.connectors:
        remedy = errors.suggest_or_list(reference, sized.connectors)
        return f"{reference!r} is not in spec.deploy.connectors; {remedy}"
    ends = edges.references(*edge)
    if any(isinstance(end, str) and end not in sized.connectors for end in ends):
        # The other end has an obstacle of its own.
        return None
    different_ends = "the edge's other end names another connector; use the same one"
    if runtime.has_own_connectors:
        if ends[0] != ends[-1]:
            return different_ends
        if not isinstance(reference, str):
            return "the native runtime takes an alias here; move the connector to spec.deploy.connectors"
        return None
    names = [connector.get("name") for connector in edges.connectors(sized, *edge)]
    if names[0] != names[-1]:
        return different_ends
    if not names[0]:
        return "its connector has no name; give it one, such as SharedMemoryConnector"
    return None


def _kv_tensor_sizes(sized: PipelineSizing) -> Iterator[Obstacle]:
    for sender, receiver in edges.kv_pairs(sized):
        sizes = sender.parallel.tensor, receiver.parallel.tensor
        if max(sizes) % min(sizes):
            yield Obstacle(
                [sender, receiver],
                None,
                f"{sender.name} sends its KV cache to {receiver.name}, so one tensor_parallel_size must "
                f"divide the other, which {sizes[0]} and {sizes[1]} do not; change one",
            )


def _chunk_streaming(sources: Sources, sized: PipelineSizing) -> Iterator[Obstacle]:
    """Yield the places where `async_chunk` is true, but the stages cannot stream.

    Only the catalogue says which stages can stream, so a pipeline that is not in the catalogue is not
    checked.
    """
    known = sources.catalogue_pipeline
    if not known or not sized.async_chunk:
        return
    if not known.chunk_senders:
        yield Obstacle(sized.stages, None, "no stage of this pipeline streams chunks; set async_chunk: false")
    for sender in known.chunk_senders:
        ends = sized.stages[sender : sender + 2]
        if ends[0].async_chunk != ends[-1].async_chunk:
            yield Obstacle(ends, None, f"{_names(ends)} differ in async_chunk; give both ends the same")


def _split_obstacle(spec: PipelineSpec, conflict: SplitConflict) -> Obstacle:
    message = f"{conflict.reason}; {conflict.remedy}"
    # A stage with accelerators of its own has its own pod under every layout.
    if not any(spec.options(stage.name).accelerators for stage in conflict.stages):
        message += ", or set layout: SinglePod"
    return Obstacle(conflict.stages, None, message)


def _names(stages: Sequence[SizedStage]) -> str:
    names = list(dict.fromkeys(stage.name for stage in stages))
    return " and ".join(names) if len(names) > 1 else f"the replicas of {names[0]}"
