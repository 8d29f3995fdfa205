"""The time from one `kubectl apply` until every pod is bound, gateways too, when there is capacity for all"""

import functools
import json
import time
from collections.abc import Iterator

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.placement import clusters, most_allocated, workloads
from benchmarks.placement.clusters import BenchmarkCluster
from benchmarks.placement.workloads import Builder, Shape
from omnistage_api import Json
from tests.support import objects

_ROUNDS = 4
_SIDES: dict[str, Builder] = {"Omnistage": workloads.as_pipeline, "Deployments": workloads.as_deployments}


def measure() -> Iterator[Json]:
    with clusters.started() as cluster, most_allocated.running(cluster.control_plane):
        cluster.set_nodes([objects.gpus(f"n{index}", "H100", 8) for index in range(32)])
        for shapes in (workloads.MIXED_SHAPES[9:10], workloads.MIXED_SHAPES):
            measurements = comparison.alternate(_SIDES, _ROUNDS, functools.partial(_run, cluster, shapes))
            goals = {"seconds": Goal("at most", 1.5)}
            yield from comparison.rows(f"{_pod_count(shapes)} pods", measurements, goals)


def _pod_count(shapes: list[Shape]) -> int:
    return sum(len(shape) + 1 for shape in shapes)


def _run(cluster: BenchmarkCluster, shapes: list[Shape], build: Builder, _: int) -> comparison.Measurement:
    bodies = [body for index, shape in enumerate(shapes) for body in build(f"p{index}", shape)]
    with cluster.temporary_namespace() as namespace:
        began = time.monotonic()
        namespace.apply(*bodies)
        _wait_until_bound(cluster, namespace.name, _pod_count(shapes))
        return {"seconds": time.monotonic() - began}


def _wait_until_bound(cluster: BenchmarkCluster, namespace: str, count: int) -> None:
    bound = set()
    with cluster.http.stream("GET", f"/api/v1/namespaces/{namespace}/pods", params={"watch": "1"}) as events:
        for line in events.iter_lines():
            pod = json.loads(line)["object"]
            if pod["spec"].get("nodeName"):
                bound.add(pod["metadata"]["name"])
            if len(bound) == count:
                return
    raise TimeoutError(f"Only {len(bound)} of {count} pods were bound.")
