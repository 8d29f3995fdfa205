"""Starts the two kinds of sandbox: a control plane alone, and a cluster with real nodes."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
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
    """A client of a running sandbox, which can also stop its API server."""

    logs: Path
    """The folder of the components' logs, which is kept after the cluster is gone."""
    components: ControlPlaneComponents

    def outage(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which the API server is down."""
        return self.components.outage(self)


@dataclass(frozen=True)
class NodeCluster(ControlPlane):
    """A client of a running sandbox with real nodes."""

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
    """Start etcd, the API server, the controllers and the scheduler. Pods are bound, but never run."""
    _require("programs", paths.BIN / "kube-apiserver")
    with open_workspace(with_cgroups=False) as workspace:
        components = ControlPlaneComponents(workspace)
        client = components.start(port_on_host=components.address[1])
        yield ControlPlane(client.kubeconfig, workspace.logs, components)


@contextlib.contextmanager
def cluster(*other_sources: images.Source) -> Iterator[NodeCluster]:
    """Start a control plane, DNS, and a real node for each simulated accelerator, with the images loaded.

    Images are also built from `other_sources`, such as a release to upgrade from.
    """
    if reason := host.unsupported_reason():
        raise SandboxError(f"The sandbox cannot run here: {reason}.")
    _require("programs", paths.BIN / "kubelet", paths.DEBIAN / "stamp")
    _require("models", paths.hub_cache())
    with open_workspace(with_cgroups=True) as workspace:
        all_nodes = [
            nodes.Node(simulated.name, index, workspace.state / simulated.name)
            for index, simulated in enumerate(accelerators.NODES, start=1)
        ]
        images.provide(workspace, [node.image_store for node in all_nodes], other_sources)
        logger.info("Starting the control plane")
        hub = network.start_hub(workspace)
        components = ControlPlaneComponents(workspace, hub)
        with relay(hub, components.address) as port:
            client = components.start(port_on_host=port)
            components.start_dns(client)
            logger.info("Starting the nodes")
            machines = {
                node.name: nodes.start(workspace, components, hub, node, all_nodes) for node in all_nodes
            }
            _advertise_accelerators(workspace, client)
            helm_values = values.write(workspace.state / "values.yaml")
            yield NodeCluster(client.kubeconfig, workspace.logs, components, helm_values, machines)


def _require(step: str, *needed: Path) -> None:
    for path in needed:
        if not path.exists():
            raise SandboxError(f"{path} is missing: run `python3 -m hack.install {step}`.")


def _advertise_accelerators(workspace: Workspace, client: Cluster) -> None:
    workspace.wait_for("the nodes to be ready", lambda: _count_schedulable(client) == len(accelerators.NODES))
    for simulated in accelerators.NODES:
        accelerators.simulate(client, simulated.name, simulated)


def _count_schedulable(client: Cluster) -> int:
    """Count the nodes with no taint. A node is tainted from its registration until it is ready."""
    found = json.loads(client.kubectl("get", "nodes", "--output=json").stdout)["items"]
    return sum(not node["spec"].get("taints") for node in found)
