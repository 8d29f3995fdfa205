"""The time from one `kubectl apply` until every pod is bound, gateways too, when there is room for all"""

import functools
import time
from collections.abc import Callable, Iterator

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.placement import packing
from benchmarks.placement.clusters import WAYS, BenchmarkCluster, Widths, started
from omnistage_api import Json
from tests.support import objects

_ROUNDS = 4


def measure() -> Iterator[Json]:
    with started() as rig:
        rig.set_nodes([objects.gpus(f"n{index}", "H100", 8) for index in range(32)])
        for pipelines in (packing.MIXED[9:10], packing.MIXED):
            readings = comparison.alternate(WAYS, _ROUNDS, functools.partial(_turn, rig, pipelines))
            yield from comparison.rows(
                f"{_pods(pipelines)} pods", readings, {"seconds": Goal("at most", 1.5)}
            )


def _pods(pipelines: list[Widths]) -> int:
    return sum(len(widths) + 1 for widths in pipelines)


def _turn(
    rig: BenchmarkCluster, pipelines: list[Widths], build: Callable[[str, Widths], list[Json]], _: int
) -> comparison.Measurement:
    bodies = [body for index, widths in enumerate(pipelines) for body in build(f"p{index}", widths)]
    with rig.namespace() as space:
        began = time.monotonic()
        space.apply(*bodies)
        rig.await_bound(space.name, _pods(pipelines))
        return {"seconds": time.monotonic() - began}
