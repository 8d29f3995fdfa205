"""Which stages share a pod, and which of the pod's devices each of their processes uses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from omnistage_api.resolution import sizing, sources
from omnistage_api.resolution.sizing import Stage
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec


class Process(NamedTuple):
    stage: Stage
    devices: tuple[int, ...]
    """Counted from 0 in its pod."""


class Pod(NamedTuple):
    stages: Sequence[Stage]
    replicas: int
    devices: int
    processes: list[Process]
    """One for each stage, unless the pod holds all of a stage's replicas."""


def pods(spec: PipelineSpec, entry: Accelerator) -> list[Pod]:
    # A CPU has no device numbers of its own, so stages share its pods as they would with no overlay.
    tied = sizing.of(spec, None, entry) if entry.platform == "cpu" else sizing.placed(spec, entry)
    return [pod(spec, stages) for stages in members(spec, tied.stages)]


def members(spec: PipelineSpec, stages: Sequence[Stage]) -> list[list[Stage]]:
    """The stages of each pod, in the order of their ids."""
    found: list[tuple[set[int], set[int]]] = []
    for stage in stages:
        ids, ties = {stage.id}, _ties(spec, stage)
        for other in [group for group in found if group[1] & ties]:
            found.remove(other)
            ids, ties = ids | other[0], ties | other[1]
        found.append((ids, ties))
    return [[stages[stage_id] for stage_id in ids] for ids in sorted(sorted(ids) for ids, _ in found)]


def _ties(spec: PipelineSpec, stage: Stage) -> set[int]:
    """Stages with one of these in common share a pod."""
    if spec.options(stage.name).accelerators or spec.placement.layout == "PerStage":
        return set()
    if spec.placement.layout == "SinglePod":
        return {0}
    # Native replicas are copies of the first one's pod, wherever the others' numbers point.
    replicas = 1 if sources.runtime(spec) == "native" else stage.replicas
    return {number for replica in range(replicas) for number in stage.replica_devices(replica)}


def pod(spec: PipelineSpec, stages: Sequence[Stage]) -> Pod:
    # Copies of one pod would not keep a cell together: its head sends a request to any replica of each stage.
    whole = spec.placement.layout == "SinglePod" and not spec.options(stages[0].name).accelerators
    if sources.runtime(spec) == "native" or (not whole and _are_copies(stages)):
        return Pod(stages, stages[0].replicas, *_numbered((stage, 0) for stage in stages))
    return Pod(stages, 1, *_numbered((stage, n) for stage in stages for n in range(stage.replicas)))


def _are_copies(stages: Sequence[Stage]) -> bool:
    """Whether the replicas fall into equal sets that have no device in common."""
    if any(stage.replicas != stages[0].replicas for stage in stages):
        return False
    shapes: set[tuple[int, ...]] = set()
    taken: set[int] = set()
    for replica in range(stages[0].replicas):
        numbers = [number for stage in stages for number in stage.replica_devices(replica)]
        if taken.intersection(numbers):
            return False
        taken.update(numbers)
        first_seen = {number: at for at, number in enumerate(dict.fromkeys(numbers))}
        shapes.add(tuple(first_seen[number] for number in numbers))
    return len(shapes) == 1


def _numbered(replicas: Iterable[tuple[Stage, int]]) -> tuple[int, list[Process]]:
    named = [(stage, stage.replica_devices(replica)) for stage, replica in replicas]
    places = {number: at for at, number in enumerate(sorted({n for _, numbers in named for n in numbers}))}
    count, processes = len(places), []
    for stage, numbers in named:
        own = 0 if numbers or stage.on_cpu else stage.parallel.width
        processes.append(Process(stage, (*map(places.__getitem__, numbers), *range(count, count + own))))
        count += own
    return count, processes
