"""A control plane with the operator running, and the two ways to put the same pods on it."""

import contextlib
import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hack import sandbox
from omnistage_api import Json
from omnistage_operator import names
from tests.support import kube, objects
from tests.support.control_plane import installation
from tests.support.operator import simulated_cluster

Widths = Sequence[int]
"""A pipeline, as the number of GPUs of each stage."""

_numbers = itertools.count()


def as_pipeline(name: str, widths: Widths) -> list[Json]:
    sizing = {index: {"tensor_parallel_size": width} for index, width in enumerate(widths)}
    return [objects.pipeline(name, len(widths), sizing, on=[{"platform": "cuda", "minMemory": "80GB"}])]


def as_deployments(name: str, widths: Widths) -> list[Json]:
    """The pods that Omnistage would make, the gateway's too, with no pin."""
    rendered = simulated_cluster.plan(*as_pipeline(name, widths), objects.gpus("any", "H100", 64)).objects
    specs = {body["metadata"]["name"]: body["spec"] for body in rendered if body["kind"] == "Pod"}
    (gateway,) = (body["spec"]["template"] for body in rendered if body["kind"] == "Deployment")
    specs[f"{name}-gateway"] = gateway["spec"] | {"serviceAccountName": "default"}
    found = []
    for key, spec in specs.items():
        labels = {"app": key, names.PIPELINE: name}
        template = {"metadata": {"labels": labels}, "spec": spec | {"affinity": {}}}
        head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": key}}
        found.append(head | {"spec": {"selector": {"matchLabels": labels}, "template": template}})
    return found


WAYS: dict[str, Callable[[str, Widths], list[Json]]] = {
    "Omnistage": as_pipeline,
    "Deployments": as_deployments,
}


class BenchmarkCluster:
    def __init__(self, cluster: sandbox.ControlPlane, http: Any, operator: Any) -> None:
        self.cluster, self.http, self.operator = cluster, http, operator

    def set_nodes(self, nodes: Sequence[Json]) -> None:
        self.http.delete("/api/v1/nodes").raise_for_status()
        for node in nodes:
            installation.add_node(self.http, node)

    @contextlib.contextmanager
    def namespace(self) -> Iterator[Any]:
        space = kube.Namespace(self.cluster, self.http, f"bench-{next(_numbers)}", patience=900)
        yield space
        space.kubectl("delete", "omnipipelines,deployments", "--all", "--wait=false")
        space.until(lambda: not space.list("omnistages") and not space.list("replicasets"))
        self.http.delete(f"/api/v1/namespaces/{space.name}/pods", params={"gracePeriodSeconds": 0})
        space.until(lambda: not space.everything())
        # Let the controllers finish, so that one measurement does not pay for the last.
        time.sleep(2)

    def await_bound(self, namespace: str, count: int) -> None:
        bound = set()
        with self.http.stream("GET", f"/api/v1/namespaces/{namespace}/pods", params={"watch": "1"}) as events:
            for line in events.iter_lines():
                pod = json.loads(line)["object"]
                if pod["spec"].get("nodeName"):
                    bound.add(pod["metadata"]["name"])
                if len(bound) == count:
                    return
        raise TimeoutError(f"Only {len(bound)} of {count} pods were bound.")


@contextlib.contextmanager
def started() -> Iterator[BenchmarkCluster]:
    with (
        sandbox.control_plane() as cluster,
        kube.connect(cluster) as http,
        tempfile.TemporaryDirectory() as folder,
    ):
        installation.install(cluster)
        operator = installation.Operator(cluster, Path(folder))
        operator.start()
        try:
            yield BenchmarkCluster(cluster, http, operator)
        finally:
            operator.process.terminate()
            operator.process.wait()
