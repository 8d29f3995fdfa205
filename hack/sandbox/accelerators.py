"""The accelerators that nodes pretend to have.

A node offers one through its status and its vendor's labels, which is all that a planner, the scheduler and
the kubelet's admission look at. No device is behind it: stages compute on the CPU.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from hack.sandbox.client import Cluster

SIMULATED_LABEL = "omnistage.io/simulated"


@dataclass(frozen=True)
class SimulatedNode:
    name: str
    platform: str
    resource: str
    devices: int
    labels: Mapping[str, str]


NODES = (
    SimulatedNode(
        name="sim-gpu",
        platform="cuda",
        resource="nvidia.com/gpu",
        devices=1,
        labels={"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"},
    ),
    SimulatedNode(
        name="sim-npu",
        platform="npu",
        resource="huawei.com/Ascend910",
        devices=1,
        labels={"node.kubernetes.io/npu.chip.name": "910B3", "mind-cluster/npu-chip-memory": "64G"},
    ),
    SimulatedNode(
        name="sim-xpu",
        platform="xpu",
        resource="gpu.intel.com/xe",
        devices=1,
        # An Arc Pro B60, which has no product or memory label: it is known by its PCI id.
        labels={
            "gpu.intel.com/device-id.0300-e211.present": "true",
            "gpu.intel.com/device-id.0300-e211.count": "1",
        },
    ),
)


def simulate(cluster: Cluster, node_name: str, row: SimulatedNode) -> None:
    """Make a node of any cluster offer the row's devices, and label it as simulated."""
    offer = {row.resource: str(row.devices)}
    patch = {
        "metadata": {"labels": {**row.labels, SIMULATED_LABEL: "true"}},
        "status": {"capacity": offer, "allocatable": offer},
    }
    cluster.kubectl(
        "patch", "node", node_name, "--subresource=status", "--type=merge", "-p", json.dumps(patch)
    )
