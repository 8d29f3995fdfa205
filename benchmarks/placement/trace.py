"""Waits, moves and evictions in long traces on virtual time, beside the best of three modelled schedulers"""

import functools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from benchmarks.figures import Goal, Spread
from benchmarks.placement import trace_measures
from benchmarks.placement.trace_measures import (
    EVICTED,
    EVICTED_AND_UNUSED,
    EVICTED_TO_NO_PURPOSE,
    HELD_BY_PARTIAL,
    MOVES,
    WAIT_OF_ALL,
    WAIT_OF_HIGH_PRIORITY,
    WAIT_OF_LARGEST,
)
from omnistage_api import Json
from tests.support.scheduling import traces
from tests.support.scheduling.gang_scheduler import GangScheduler
from tests.support.scheduling.kube_scheduler import KubeScheduler
from tests.support.scheduling.omnistage_scheduler import OmnistageScheduler
from tests.support.scheduling.simulation import Simulation

OMNISTAGE = "Omnistage"
_BACKFILL = "Gang, backfill"
_ONE_NODE = "One node"
PEERS: Mapping[str, Callable[[Any], Any]] = {
    "kube-scheduler": KubeScheduler,
    "Gang, strict FIFO": functools.partial(GangScheduler, backfills=False),
    _BACKFILL: functools.partial(GangScheduler, backfills=True),
}

_FIRST_SEED = 1000
"""The scheduler's policy was tuned on seeds below 100."""
_NODES = 16
_PIPELINES = 2000
_LOAD_OF_GOALS = 80
_WAITS = (WAIT_OF_LARGEST, WAIT_OF_ALL, WAIT_OF_HIGH_PRIORITY)

_ValuesBySeed: TypeAlias = list[dict[str, float]]


class _Case(NamedTuple):
    name: str
    platforms: tuple[str, ...]
    priorities: tuple[int, ...]
    seeds_by_load: Mapping[int, int]
    goals: Mapping[str, Goal | None]
    """By measure. The goal for a wait bounds its ratio, and any other bounds Omnistage's own figure."""


_ZERO = Goal("at most", 0)
_A_FIFTH_HIGH = (0, 0, 0, 0, 100)
_PRIORITY_MEASURES = (*_WAITS, MOVES, EVICTED, EVICTED_TO_NO_PURPOSE, EVICTED_AND_UNUSED, HELD_BY_PARTIAL)
ONE_PRIORITY = _Case(
    "One priority",
    ("cuda",),
    (0,),
    {70: 12, 80: 32, 90: 6},
    {WAIT_OF_LARGEST: Goal("at most", 0.25), WAIT_OF_ALL: Goal("at most", 0.5), MOVES: Goal("at most", 0.15)},
)
_CASES = (
    ONE_PRIORITY,
    _Case(
        "Two priorities",
        ("cuda",),
        _A_FIFTH_HIGH,
        {70: 4, 80: 8, 90: 3},
        dict.fromkeys(_PRIORITY_MEASURES) | {EVICTED_TO_NO_PURPOSE: _ZERO, HELD_BY_PARTIAL: _ZERO},
    ),
    _Case(
        "Two vendors",
        ("cuda", "rocm"),
        _A_FIFTH_HIGH,
        {70: 4, 80: 8, 90: 3},
        dict.fromkeys(_PRIORITY_MEASURES),
    ),
)


def measure() -> Iterator[Json]:
    for case in _CASES:
        nodes = traces.fleet(_NODES, case.platforms)
        for load, seed_count in case.seeds_by_load.items():
            seeds = range(_FIRST_SEED, _FIRST_SEED + seed_count)
            generated = [
                traces.generate(seed, nodes, _PIPELINES, load / 100, case.priorities) for seed in seeds
            ]
            results = {
                name: [_simulate(trace, scheduler) for trace in generated]
                for name, scheduler in {OMNISTAGE: OmnistageScheduler, **PEERS}.items()
            }
            results[_ONE_NODE] = [_simulate(_on_one_node(trace), PEERS[_BACKFILL]) for trace in generated]
            for measure_name, goal in case.goals.items():
                row = {"Case": case.name, "Load": f"{load}%", "Measure": measure_name, "Seeds": seed_count}
                yield row | _compare(results, measure_name, goal if load == _LOAD_OF_GOALS else None)


def _on_one_node(trace: Any) -> Any:
    """Return the trace with all GPUs on one node. That shows the wait that no defragmentation can remove."""
    return trace._replace(
        nodes=[traces.Node("all", sum(node.gpus for node in trace.nodes))],
        arrivals=[arrival._replace(platforms=("cuda",)) for arrival in trace.arrivals],
    )


def _simulate(trace: Any, scheduler: Callable[[Any], Any]) -> dict[str, float]:
    simulation = Simulation(trace)
    simulation.run(scheduler(simulation).schedule)
    return trace_measures.of_simulation(simulation)


def _compare(results: Mapping[str, _ValuesBySeed], measure_name: str, goal: Goal | None) -> Json:
    """Return each scheduler's mean over the seeds, and for a wait, the ratio to the peer that waits least."""
    values = {name: [by_measure[measure_name] for by_measure in by_seed] for name, by_seed in results.items()}
    means = {name: round(statistics.fmean(by_seed), 3) for name, by_seed in values.items()}
    ratio = None
    if measure_name in _WAITS:
        ratio = _ratio_to_best(values[OMNISTAGE], [values[name] for name in PEERS])
    figure = ratio or Spread.of([statistics.fmean(values[OMNISTAGE])])
    return means | {"Ratio": ratio, "Goal": goal, "Met": goal and goal.is_met_by(figure)}


def _ratio_to_best(own: Sequence[float], peers: Sequence[Sequence[float]]) -> Spread | None:
    best = min(peers, key=sum)
    return Spread.of_ratio_of_sums(own, best) if any(best) else None
