"""Decides which stages share a pod, and which of the pod's devices each of their processes uses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from omnistage_api.resolution.sizing import SizedStage
from omnistage_api.resolution.sources import Sources
from omnistage_api.v1alpha1.pipeline import Layout


class ProcessDevices(NamedTuple):
    """One replica of a stage in a pod, and the devices that it uses."""

    stage: SizedStage
    devices: tuple[int, ...]
    """The device numbers, counted from 0 in the pod."""


class PodShape(NamedTuple):
    """The stages, processes and number of devices of one kind of pod."""

    stages: Sequence[SizedStage]
    replicas: int
    """The number of such pods."""
    devices: int
    processes: list[ProcessDevices]
    """There is one process for each stage, or one for each replica if the pod holds all the replicas of its
    stages."""


class _Group(NamedTuple):
    stage_ids: set[int]
    sharing_keys: set[int]


def pod_shapes(sources: Sources, layout: Layout | None, stages: Sequence[SizedStage]) -> list[PodShape]:
    """Return the pods that run the stages under this layout, in the order of their first stage."""
    return [pod_shape(sources, layout, group) for group in stages_by_pod(sources, layout, stages)]


def stages_by_pod(
    sources: Sources, layout: Layout | None, stages: Sequence[SizedStage]
) -> list[list[SizedStage]]:
    """Return the stages of each pod, in the order of their ids."""
    groups: list[_Group] = []
    for stage in stages:
        joined = _Group({stage.id}, _sharing_keys(sources, layout, stage))
        overlapping = [group for group in groups if group.sharing_keys & joined.sharing_keys]
        for group in overlapping:
            groups.remove(group)
            joined.stage_ids.update(group.stage_ids)
            joined.sharing_keys.update(group.sharing_keys)
        groups.append(joined)
    ids_by_pod = sorted(sorted(group.stage_ids) for group in groups)
    return [[stages[stage_id] for stage_id in stage_ids] for stage_ids in ids_by_pod]


def _sharing_keys(sources: Sources, layout: Layout | None, stage: SizedStage) -> set[int]:
    """Return the stage's keys for grouping. Two stages share a pod if they have a key in common."""
    if sources.spec.options(stage.name).accelerators or layout == "PerStage":
        return set()
    if layout == "SinglePod":
        return {0}
    # Outside a cell, every replica is a copy of the first replica's pod, whatever devices the others name.
    replicas = stage.replicas if sources.runtime.runs_cells else 1
    return {number for replica in range(replicas) for number in stage.replica_devices(replica)}


def pod_shape(sources: Sources, layout: Layout | None, stages: Sequence[SizedStage]) -> PodShape:
    """Return the pod of stages that share one."""
    if _holds_all_replicas(sources, layout, stages):
        pods = 1
        replicas = [(stage, replica) for stage in stages for replica in range(stage.replicas)]
    else:
        pods = stages[0].replicas
        replicas = [(stage, 0) for stage in stages]
    devices, processes = _number_devices(replicas)
    return PodShape(stages, pods, devices, processes)


def _holds_all_replicas(sources: Sources, layout: Layout | None, stages: Sequence[SizedStage]) -> bool:
    if not sources.runtime.runs_cells:
        return False
    # Copies of one pod would not keep a request in one pod, as the head sends it to any replica of a stage.
    if layout == "SinglePod" and not sources.spec.options(stages[0].name).accelerators:
        return True
    return not _replicas_are_separable(stages)


def _replicas_are_separable(stages: Sequence[SizedStage]) -> bool:
    """Return whether the replicas form identical sets that have no device in common."""
    if any(stage.replicas != stages[0].replicas for stage in stages):
        return False
    patterns: set[tuple[int, ...]] = set()
    taken: set[int] = set()
    for replica in range(stages[0].replicas):
        numbers = [number for stage in stages for number in stage.replica_devices(replica)]
        if taken.intersection(numbers):
            return False
        taken.update(numbers)
        first_seen = {number: position for position, number in enumerate(dict.fromkeys(numbers))}
        patterns.add(tuple(first_seen[number] for number in numbers))
    return len(patterns) == 1


def _number_devices(replicas: Iterable[tuple[SizedStage, int]]) -> tuple[int, list[ProcessDevices]]:
    """Return the pod's number of devices, and each replica's devices counted from 0.

    The devices that the deploy spec names come first. A stage that names none gets additional devices of its
    own.
    """
    named = [(stage, stage.replica_devices(replica)) for stage, replica in replicas]
    all_numbers = sorted({number for _, numbers in named for number in numbers})
    positions = {number: position for position, number in enumerate(all_numbers)}
    count = len(positions)
    processes = []
    for stage, numbers in named:
        if numbers or stage.on_cpu:
            devices = tuple(positions[number] for number in numbers)
        else:
            devices = tuple(range(count, count + stage.parallel.world_size))
            count += len(devices)
        processes.append(ProcessDevices(stage, devices))
    return count, processes
