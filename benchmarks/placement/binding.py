"""The time from one `kubectl apply` until every pod is bound, gateways too, when there is room for all."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.placement import packing
from benchmarks.placement.rig import WAYS, Rig
from omnistage_api import Json
from tests import objects

_REPEATS = 5


def measure(rig: Rig) -> Iterator[Json]:
    rig.set_nodes([objects.gpus(f"n{index}", "H100", 8) for index in range(32)])
    for pipelines in (packing.MIXED[9:10], packing.MIXED):
        pod_count = sum(len(widths) + 1 for widths in pipelines)
        seconds: dict[str, list[float]] = {way: [] for way in WAYS}
        # The first time round only warms both up.
        for way, build in [*WAYS.items()] * (_REPEATS + 1):
            bodies = [body for index, widths in enumerate(pipelines) for body in build(f"p{index}", widths)]
            with rig.namespace() as space:
                started = time.monotonic()
                space.apply(*bodies)
                rig.await_bound(space.name, pod_count)
                seconds[way].append(time.monotonic() - started)
        ours, theirs = (statistics.median(seconds[way][1:]) for way in WAYS)
        spread = {
            f"{way} s": f"{statistics.median(s[1:]):.2f} ({min(s[1:]):.2f}-{max(s[1:]):.2f})"
            for way, s in seconds.items()
        }
        yield (
            {"pipelines": len(pipelines), "pods": pod_count}
            | spread
            | {"ratio": round(ours / theirs, 2), "goal": 1.5}
        )
