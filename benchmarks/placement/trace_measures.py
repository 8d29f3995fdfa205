"""What is measured of a trace that has been simulated. The definitions are the same for every scheduler."""

import statistics
from typing import Any

from tests.support.scheduling.traces import HOUR, MINUTE

WAIT_OF_LARGEST = "Mean wait of 8-GPU pipelines, minutes"
WAIT_OF_ALL = "Mean wait of all pipelines, minutes"
WAIT_OF_HIGH_PRIORITY = "Mean wait at high priority, minutes"
MOVES = "Moves for each pipeline"
EVICTED = "GPUs evicted"
EVICTED_TO_NO_PURPOSE = "GPUs evicted to no purpose"
EVICTED_AND_UNUSED = "GPUs evicted for a pipeline that then started on other nodes"
HELD_BY_PARTIAL = "GPU-hours held by partial pipelines"

WARM_UP_PIPELINES = 200
"""The first pipelines find an empty fleet, and are not measured."""
_PURPOSE_SECONDS = 15 * MINUTE


def of_simulation(simulation: Any) -> dict[str, float]:
    """Return each measure. A pipeline that never ended has waited until the last event."""
    pipelines = simulation.pipelines[WARM_UP_PIPELINES:]
    measured = set(pipelines)
    largest = [pipeline for pipeline in pipelines if pipeline.arrival.shape == (8,)]
    top_priority = max(pipeline.arrival.priority for pipeline in pipelines)
    highest = [pipeline for pipeline in pipelines if pipeline.arrival.priority == top_priority]
    evictions = [eviction for eviction in simulation.evictions if eviction.preemptor in measured]
    purposeless = [eviction for eviction in evictions if not _nodes_of_next_start(eviction)]
    return {
        WAIT_OF_LARGEST: _mean_wait(largest),
        WAIT_OF_ALL: _mean_wait(pipelines),
        WAIT_OF_HIGH_PRIORITY: _mean_wait(highest),
        MOVES: sum(move.beneficiary in measured for move in simulation.moves) / len(pipelines),
        EVICTED: sum(map(_gpus, evictions)),
        EVICTED_TO_NO_PURPOSE: sum(map(_gpus, purposeless)),
        EVICTED_AND_UNUSED: sum(map(_gpus, filter(_is_unused, evictions))),
        HELD_BY_PARTIAL: sum(pipeline.partial_gpu_seconds for pipeline in pipelines) / HOUR,
    }


def _mean_wait(pipelines: list[Any]) -> float:
    return statistics.fmean(pipeline.wait_seconds / MINUTE for pipeline in pipelines)


def _gpus(eviction: Any) -> int:
    return sum(pod.gpus for pod in eviction.pods)


def _nodes_of_next_start(eviction: Any) -> set[str]:
    """Return the nodes on which the preemptor began to serve. Empty unless it did so soon after."""
    starts = eviction.preemptor.starts
    soon = (start.nodes for start in starts if 0 <= start.time - eviction.time <= _PURPOSE_SECONDS)
    return next(soon, set())


def _is_unused(eviction: Any) -> bool:
    nodes = _nodes_of_next_start(eviction)
    return bool(nodes) and nodes.isdisjoint(pod.node for pod in eviction.pods)
