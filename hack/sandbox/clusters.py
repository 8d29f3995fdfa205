"""The two kinds of sandbox, put together from their parts: a control plane alone, and one with real nodes."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hack import host, paths
from hack.sandbox import accelerators, images, network, nodes, values
from hack.sandbox.client import Cluster
from hack.sandbox.components import ControlPlaneComponents
from hack.sandbox.errors import SandboxError
from hack.sandbox.machines import Machine
from hack.sandbox.relay import relay
from hack.sandbox.workspace import Workspace, open_workspace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ControlPlane(Cluster):
    logs: Path  # Kept after the cluster is gone.
    control: ControlPlaneComponents

    def outage(self) -> contextlib.AbstractContextManager[None]:
        """For its duration, there is no API server."""
        return self.control.outage(self)


@dataclass(frozen=True)
class NodeCluster(ControlPlane):
    helm_values: Path
    machines: Mapping[str, Machine]

    @property
    def node_network(self) -> Path:
        """The network namespace of the first node, where kube-proxy's rules apply."""
        return self.machines[accelerators.NODES[0].name].network

    @contextlib.contextmanager
    def forward(self, namespace: str, service: str, port: int) -> Iterator[str]:
        """Yield a URL on the host's loopback that leads to the Service's ClusterIP."""
        found = self.kubectl("get", "service", service, f"--namespace={namespace}", "--output=json")
        spec = json.loads(found.stdout)["spec"]
        if spec.get("clusterIP", "None") == "None" or port not in [entry["port"] for entry in spec["ports"]]:
            raise SandboxError(f"The Service {namespace}/{service} has no ClusterIP with port {port}.")
        with relay(self.node_network, (spec["clusterIP"], port)) as local_port:
            yield f"http://127.0.0.1:{local_port}"


@contextlib.contextmanager
def control_plane() -> Iterator[ControlPlane]:
    """etcd, the API server, the controllers and the scheduler. Pods are bound, but never run."""
    _require("programs", paths.BIN / "kube-apiserver")
    with open_workspace(with_cgroups=False) as workspace:
        control = ControlPlaneComponents(workspace)
        client = control.start(port_on_host=control.address[1])
        yield ControlPlane(client.kubeconfig, workspace.logs, control)


@contextlib.contextmanager
def cluster(*other_sources: images.Source) -> Iterator[NodeCluster]:
    """A control plane, DNS, and a real node for each simulated accelerator, with the images loaded.

    Images are also built from `other_sources`, such as a release to upgrade from.
    """
    if reason := host.unsupported_reason():
        raise SandboxError(f"The sandbox cannot run here: {reason}.")
    _require("programs", paths.BIN / "kubelet", paths.DEBIAN / "stamp")
    _require("models", paths.hub_cache())
    with open_workspace(with_cgroups=True) as workspace:
        members = [
            nodes.Node(row.name, index, workspace.state / row.name)
            for index, row in enumerate(accelerators.NODES, start=1)
        ]
        images.provide(workspace, [node.image_store for node in members], other_sources)
        logger.info("Starting the control plane")
        hub = network.start_hub(workspace)
        control = ControlPlaneComponents(workspace, hub)
        with relay(hub, control.address) as port:
            client = control.start(port_on_host=port)
            control.start_dns(client)
            logger.info("Starting the nodes")
            machines = {node.name: nodes.start(workspace, control, hub, node, members) for node in members}
            _offer_accelerators(workspace, client, accelerators.NODES)
            helm_values = values.write(workspace.state / "values.yaml")
            yield NodeCluster(client.kubeconfig, workspace.logs, control, helm_values, machines)


def _require(step: str, *needed: Path) -> None:
    for path in needed:
        if not path.exists():
            raise SandboxError(f"{path} is missing: run `python3 -m hack.install {step}`.")


def _offer_accelerators(
    workspace: Workspace, client: Cluster, rows: Sequence[accelerators.SimulatedNode]
) -> None:
    workspace.wait_for("the nodes to be ready", lambda: _count_schedulable(client) == len(rows))
    for row in rows:
        accelerators.simulate(client, row.name, row)


def _count_schedulable(client: Cluster) -> int:
    """A node is tainted from its registration until it is ready."""
    found = json.loads(client.kubectl("get", "nodes", "--output=json").stdout)["items"]
    return sum(not node["spec"].get("taints") for node in found)
