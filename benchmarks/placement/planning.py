"""How the time to plan grows with the cluster. It needs no control plane."""

import random
import statistics
import time
from collections.abc import Iterator

from omnistage_api import Json, loading
from omnistage_operator import preview
from tests import objects
from tests.operator import world

_SIZES = (500, 5000)
_REPEATS = 7
_CASES = {
    "fits": objects.pipeline(count=3, sizing={0: {"tensor_parallel_size": 4}}),
    "does not fit": objects.pipeline(count=3, sizing={2: {"tensor_parallel_size": 8}}),
}


def _fleet(size: int) -> Iterator[Json]:
    """Nodes of several products and zones, each partly used."""
    dice = random.Random(size)
    for index in range(size):
        labels = {"topology.kubernetes.io/zone": dice.choice("abc"), "kubernetes.io/hostname": f"n{index}"}
        yield objects.gpus(f"n{index}", dice.choice(sorted(objects.CARDS)), 8, labels)
        yield objects.tenant(
            f"t{index}", f"n{index}", {objects.GPU: dice.randint(1, 8), "cpu": dice.randint(1, 15)}
        )


def measure() -> Iterator[Json]:
    fleets = {size: list(_fleet(size)) for size in _SIZES}
    for case, manifest in _CASES.items():
        seconds: dict[int, list[float]] = {size: [] for size in _SIZES}
        for size in _SIZES * _REPEATS:
            started = time.process_time()
            (result,) = preview.of([loading.parse(manifest)], world.SETTINGS, world.room(*fleets[size]))
            seconds[size].append(time.process_time() - started)
            if result.placed != (case == "fits"):
                raise RuntimeError(f"The case {case!r} is not what it says: {result.reasons}")
        small, large = (statistics.median(seconds[size]) for size in _SIZES)
        times = {f"{_SIZES[0]} nodes s": round(small, 3), f"{_SIZES[1]} nodes s": round(large, 3)}
        yield {"pipeline": case} | times | {"ratio": round(large / small, 1), "goal": 12}
