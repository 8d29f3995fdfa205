"""The operator's memory with a large cluster, and what it writes beside its Lease when nothing changes"""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.placement import packing
from benchmarks.placement.clusters import BenchmarkCluster, as_pipeline, started
from omnistage_api import Json
from omnistage_operator import kube as operator_kube
from tests.support import kube, objects
from tests.support.control_plane.kubelet import Kubelets

_NODES = 1000
_PIPELINES = 200
_GOAL_MIB = 300
# Every pipeline is reconciled twice in this time.
_REST_SECONDS = 130
_WRITES = ("APPLY", "POST", "PUT", "PATCH", "DELETE")


def measure() -> Iterator[Json]:
    with started() as rig:
        yield _at_rest(rig)


def _at_rest(rig: BenchmarkCluster) -> Json:
    rig.set_nodes([_as_heavy_as_real(objects.gpus(f"n{index}", "H100", 8)) for index in range(_NODES)])
    space, kubelets = kube.Namespace(rig.cluster, rig.http, "rest", patience=900), Kubelets(rig.http, 2)
    kubelets.start()
    space.apply(*(as_pipeline(f"p{n}", packing.MIXED[n % len(packing.MIXED)])[0] for n in range(_PIPELINES)))
    while (
        sum(
            operator_kube.condition(b, "Progressing").get("reason") == "Complete"
            for b in space.list("omnipipelines")
        )
        < _PIPELINES
    ):
        time.sleep(3)
    kubelets.stop()
    time.sleep(10)
    before = space.writes(_WRITES)
    time.sleep(_REST_SECONDS)
    writes = space.writes(_WRITES) - before
    # The API server renews its own, and so does the operator.
    del writes["leases"]
    status = Path(f"/proc/{rig.operator.process.pid}/status").read_text()
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", status)
    return {
        "Cluster": f"{_NODES:,} nodes, {_PIPELINES} pipelines",
        f"peak MiB, to be under {_GOAL_MIB}": int(peak) >> 10,
        f"writes in {_REST_SECONDS} s at rest": int(writes.total()),
        "Met": int(peak) >> 10 < _GOAL_MIB and not writes.total(),
    }


def _as_heavy_as_real(node: Json) -> Json:
    """Feature discovery adds some sixty labels, and a kubelet lists up to fifty images."""
    node["metadata"]["labels"] |= {f"feature.node.kubernetes.io/cpu-cpuid.F{n}": "true" for n in range(60)}
    node["status"]["images"] = [{"names": [f"example.test/image-{n}@sha256:{n:064}"]} for n in range(50)]
    return node
