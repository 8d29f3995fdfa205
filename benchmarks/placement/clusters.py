"""A control plane with the chart installed and the operator running."""

import contextlib
import itertools
import os
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from hack import sandbox
from omnistage_api import Json
from tests.support import kube
from tests.support.control_plane import installation

TIMEOUT_SECONDS = 900

_namespace_numbers = itertools.count()


class BenchmarkCluster:
    """A control plane, an administrator's HTTP client for it, and the operator's process."""

    def __init__(
        self, control_plane: sandbox.ControlPlane, http: Any, operator: Any, health_port: int
    ) -> None:
        self.control_plane = control_plane
        self.http = http
        self._operator = operator
        self._health_port = health_port

    def set_nodes(self, nodes: Sequence[Json]) -> None:
        self.http.delete("/api/v1/nodes").raise_for_status()
        for node in nodes:
            installation.add_node(self.http, node)

    def create_namespace(self, name: str, security: str = "restricted") -> Any:
        return kube.Namespace(self.control_plane, self.http, name, TIMEOUT_SECONDS, security)

    @contextlib.contextmanager
    def temporary_namespace(self) -> Iterator[Any]:
        """Yield a new namespace, and delete its workloads afterwards."""
        namespace = self.create_namespace(f"bench-{next(_namespace_numbers)}")
        yield namespace
        namespace.kubectl("delete", "omnipipelines,deployments", "--all", "--wait=false")
        namespace.until(lambda: not namespace.list("omnistages") and not namespace.list("replicasets"))
        self.http.delete(f"/api/v1/namespaces/{namespace.name}/pods", params={"gracePeriodSeconds": 0})
        namespace.until(lambda: not namespace.everything())
        # Let the controllers finish, so that one measurement does not pay for the one before.
        time.sleep(2)

    def operator_metrics_page(self) -> str:
        return httpx.get(f"http://127.0.0.1:{self._health_port}/metrics", trust_env=False, timeout=60).text

    def operator_cpu_seconds(self) -> float:
        fields = self._read_proc("stat").rpartition(")")[2].split()
        user_ticks, system_ticks = fields[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")

    def operator_peak_mib(self) -> int:
        (line,) = (line for line in self._read_proc("status").splitlines() if line.startswith("VmHWM:"))
        return int(line.split()[1]) >> 10

    def _read_proc(self, name: str) -> str:
        return Path(f"/proc/{self._operator.process.pid}/{name}").read_text()


def sum_of_samples(page: str, name: str, **labels: str) -> float:
    """Return the sum of a metric's samples that have these labels. Raise LookupError if there are none."""
    values = []
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            if sample.name == name and labels.items() <= sample.labels.items():
                values.append(sample.value)
    if not values:
        raise LookupError(f"There is no sample of {name} with {labels}.")
    return sum(values)


@contextlib.contextmanager
def started() -> Iterator[BenchmarkCluster]:
    with (
        sandbox.control_plane() as control_plane,
        kube.connect(control_plane) as http,
        tempfile.TemporaryDirectory() as folder,
    ):
        installation.install(control_plane)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            health_port = unused.getsockname()[1]
        operator = installation.Operator(control_plane, Path(folder))
        operator.start(f"--health-port={health_port}")
        try:
            yield BenchmarkCluster(control_plane, http, operator, health_port)
        finally:
            operator.process.terminate()
            operator.process.wait()
