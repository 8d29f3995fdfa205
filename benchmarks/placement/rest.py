"""The operator's memory with a large cluster, and what it writes beside its Lease when nothing changes"""

import time
from collections.abc import Iterator
from typing import Any

from benchmarks.placement import clusters, workloads
from benchmarks.placement.clusters import BenchmarkCluster
from omnistage_api import Json
from omnistage_operator import kube
from tests.support import objects
from tests.support.control_plane.kubelet import Kubelets

_NODES = 1000
_PIPELINES = 200
_GOAL_MIB = 300
# Every pipeline is reconciled twice in this time.
_REST_SECONDS = 130
_WRITE_VERBS = ("APPLY", "POST", "PUT", "PATCH", "DELETE")


def measure() -> Iterator[Json]:
    with clusters.started() as cluster:
        namespace = _fill(cluster)
        time.sleep(10)
        before = namespace.writes(_WRITE_VERBS)
        time.sleep(_REST_SECONDS)
        writes = namespace.writes(_WRITE_VERBS) - before
        # The API server renews its own Lease, and so does the operator.
        del writes["leases"]
        peak_mib = cluster.operator_peak_mib()
        yield {
            "Cluster": f"{_NODES:,} nodes, {_PIPELINES} pipelines",
            f"peak MiB, to be under {_GOAL_MIB}": peak_mib,
            f"writes in {_REST_SECONDS} s at rest": int(writes.total()),
            "Met": peak_mib < _GOAL_MIB and not writes.total(),
        }


def _fill(cluster: BenchmarkCluster) -> Any:
    """Create the nodes and the pipelines, and return their namespace once every rollout is complete."""
    cluster.set_nodes([_with_realistic_size(objects.gpus(f"n{index}", "H100", 8)) for index in range(_NODES)])
    namespace = cluster.create_namespace("rest")
    kubelets = Kubelets(cluster.http, period=2)
    kubelets.start()
    shapes = workloads.MIXED_SHAPES
    namespace.apply(*(workloads.as_pipeline(f"p{n}", shapes[n % len(shapes)])[0] for n in range(_PIPELINES)))
    while not all(_is_complete(pipeline) for pipeline in namespace.list("omnipipelines")):
        time.sleep(3)
    kubelets.stop()
    return namespace


def _is_complete(pipeline: Json) -> bool:
    return kube.condition(pipeline, "Progressing").get("reason") == "Complete"


def _with_realistic_size(node: Json) -> Json:
    """Add the labels of feature discovery, about sixty, and the images that a kubelet lists, up to fifty."""
    node["metadata"]["labels"] |= {f"feature.node.kubernetes.io/cpu-cpuid.F{n}": "true" for n in range(60)}
    node["status"]["images"] = [{"names": [f"example.test/image-{n}@sha256:{n:064}"]} for n in range(50)]
    return node
