"""How many GPUs end up in whole pipelines, when pipelines arrive one by one and not all can fit"""

import functools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks.placement import clusters, most_allocated, workloads
from benchmarks.placement.clusters import BenchmarkCluster
from benchmarks.placement.workloads import Builder, Shape
from omnistage_api import Json
from omnistage_operator import kube, names
from tests.support import objects

_SEEDS = range(4)
_SIDES: dict[str, Builder] = {
    "Omnistage": workloads.as_pipeline,
    "MostAllocated": functools.partial(workloads.as_deployments, scheduler=most_allocated.SCHEDULER_NAME),
    "Default scoring": workloads.as_deployments,
}


class _Case(NamedTuple):
    label: str
    gpus_by_node: list[int]
    shapes: list[Shape]


def measure() -> Iterator[Json]:
    cases = [_Case("4 x 8, mixed", [8] * 4, workloads.MIXED_SHAPES), *map(_random_case, _SEEDS)]
    with clusters.started() as cluster, most_allocated.running(cluster.control_plane):
        for case in cases:
            yield _measure_case(cluster, case)


def _measure_case(cluster: BenchmarkCluster, case: _Case) -> Json:
    cluster.set_nodes(
        [objects.gpus(f"n{index}", "H100", gpus) for index, gpus in enumerate(case.gpus_by_node)]
    )
    row: Json = {"Fleet": case.label, "GPUs": sum(case.gpus_by_node)}
    for side, build in _SIDES.items():
        with cluster.temporary_namespace() as namespace:
            for index, shape in enumerate(case.shapes):
                namespace.apply(*build(f"p{index}", shape))
                namespace.until(functools.partial(_is_decided, namespace, f"p{index}", len(shape) + 1))
            row[f"{side} serving"], row[f"{side} stranded"] = _count_gpus(namespace.list("pods"), case.shapes)
    return row


def _random_case(seed: int) -> _Case:
    dice = random.Random(seed)
    gpus_by_node = [dice.choice([4, 8, 8]) for _ in range(5)]
    shapes: list[Shape] = []
    while sum(map(sum, shapes)) < 1.2 * sum(gpus_by_node):
        shapes.append(dice.choice(workloads.MIXED_SHAPES[5:]))
    return _Case(f"seed {seed}", gpus_by_node, shapes)


def _is_decided(namespace: Any, name: str, pod_count: int) -> bool:
    """Return whether a scheduler has tried each of the pipeline's pods, or Omnistage has queued it."""
    pods = namespace.list("pods", f"{names.PIPELINE}={name}")
    pipelines = (body for body in namespace.list("omnipipelines") if kube.name_of(body) == name)
    is_waiting = any(kube.condition(body, "Placed").get("reason") == "NoRoom" for body in pipelines)
    return is_waiting or sum(bool(kube.condition(pod, "PodScheduled")) for pod in pods) == pod_count


def _count_gpus(pods: list[Json], shapes: Sequence[Shape]) -> tuple[int, int]:
    """Return the GPUs of the pipelines that have all their stages bound, and of those that have only some."""
    bound: Counter[str] = Counter()
    for pod in pods:
        if pod["spec"].get("nodeName"):
            limits = pod["spec"]["containers"][0]["resources"].get("limits", {})
            bound[kube.label(pod, names.PIPELINE)] += int(limits.get(objects.GPU, 0))
    serving = sum(sum(shape) for index, shape in enumerate(shapes) if bound[f"p{index}"] == sum(shape))
    return serving, bound.total() - serving
