"""Real Kubernetes for the tests and the demo, with no Docker, registry or accelerator.

See docs/internals/testing.md.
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
