"""How the time to plan grows with the cluster"""

import functools
import random
import time
from collections.abc import Iterator

from benchmarks import comparison
from benchmarks.figures import Goal
from omnistage_api import Json, loader
from omnistage_operator.dry_run import preview
from tests.support import objects
from tests.support.operator import simulated_cluster

_SIZES = (5000, 500)
_ROUNDS = 6
_CASES = {
    "fits": objects.pipeline(count=3, sizing={0: {"tensor_parallel_size": 4}}),
    "does not fit": objects.pipeline(count=3, sizing={2: {"tensor_parallel_size": 8}}),
}


def _fleet(size: int) -> Iterator[Json]:
    """Yield nodes of several products and zones, each with a pod that uses a part of it."""
    dice = random.Random(size)
    for index in range(size):
        labels = {"topology.kubernetes.io/zone": dice.choice("abc"), "kubernetes.io/hostname": f"n{index}"}
        yield objects.gpus(f"n{index}", dice.choice(sorted(objects.CARDS)), 8, labels)
        yield objects.tenant(
            f"t{index}", f"n{index}", {objects.GPU: dice.randint(1, 8), "cpu": dice.randint(1, 15)}
        )


def measure() -> Iterator[Json]:
    fleets = {f"{size:,} nodes": list(_fleet(size)) for size in _SIZES}
    for case in _CASES:
        measurements = comparison.alternate(fleets, _ROUNDS, functools.partial(_run, case))
        yield from comparison.rows(case, measurements, {"CPU seconds": Goal("at most", 12)})


def _run(case: str, fleet: list[Json], _: int) -> comparison.Measurement:
    began = time.process_time()
    (result,) = preview.for_pipelines(
        [loader.parse(_CASES[case])], simulated_cluster.SETTINGS, simulated_cluster.inventory_of(*fleet)
    )
    if result.placed != (case == "fits"):
        raise RuntimeError(f"The case {case!r} is not what it says: {result.reasons}")
    return {"CPU seconds": time.process_time() - began}
