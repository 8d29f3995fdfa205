"""A real Kubernetes cluster for the tests and the demo, with no Docker, registry or accelerator.

See docs/internals/testing.md. The shell scripts that run inside nodes and image builds are in files/.

Modules, from the top layer down:

- `__main__`: runs a cluster until Ctrl-C.
- `clusters`: starts a control plane alone, or one with nodes.
- `values`: the Helm values for the sandbox.
- `images`: builds the images, and copies them to the nodes.
- `nodes`: starts a node: containerd, a kubelet and kube-proxy.
- `machines`: powers a node off, or cuts it off from the other nodes.
- `components`: starts etcd, the API server, the controllers, the scheduler and DNS.
- `accelerators`: makes nodes advertise simulated devices.
- `network`: the nodes' private network.
- `relay`: forwards a loopback port into that network.
- `chroot`: runs a script in the nodes' root file system.
- `workspace`: owns a cluster's processes and files, and removes them at the end.
- `cleanup`: the process that removes the files and cgroups.
- `cgroups`: creates the nodes' cgroups.
- `pki`: certificates and kubeconfig files.
- `client`: runs kubectl and helm.
- `errors`: `SandboxError`.
"""

from hack.host import unsupported_reason
from hack.sandbox.accelerators import NODES, SimulatedNode, simulate
from hack.sandbox.client import Cluster
from hack.sandbox.clusters import ControlPlane, NodeCluster, cluster, control_plane
from hack.sandbox.errors import SandboxError

__all__ = [
    "NODES",
    "Cluster",
    "ControlPlane",
    "NodeCluster",
    "SandboxError",
    "SimulatedNode",
    "cluster",
    "control_plane",
    "simulate",
    "unsupported_reason",
]
