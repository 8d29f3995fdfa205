"""Makes nodes advertise simulated accelerators.

A node advertises one through its status and its vendor's labels. Those are all that the operator, the
scheduler and the kubelet's admission look at. There is no real device, so stages compute on the CPU.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from hack.sandbox.client import Cluster

SIMULATED_LABEL = "omnistage.io/simulated"


@dataclass(frozen=True)
class SimulatedNode:
    """A node's name, and the devices and labels that it advertises."""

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


def simulate(cluster: Cluster, node_name: str, simulated: SimulatedNode) -> None:
    """Make a node of any cluster advertise these devices, and label it as simulated."""
    capacity = {simulated.resource: str(simulated.devices)}
    patch = {
        "metadata": {"labels": {**simulated.labels, SIMULATED_LABEL: "true"}},
        "status": {"capacity": capacity, "allocatable": capacity},
    }
    cluster.kubectl(
        "patch", "node", node_name, "--subresource=status", "--type=merge", "-p", json.dumps(patch)
    )
