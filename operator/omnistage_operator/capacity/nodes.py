"""Reads a Node, with its ResourceSlices, into the fields that placement needs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.constraints import Taint

ZONE = "topology.kubernetes.io/zone"
OPERATING_SYSTEM = "kubernetes.io/os"
ARCHITECTURE = "kubernetes.io/arch"
# Autoscalers mark a node that they are about to drain with one of these, and may not cordon it.
_DRAIN_TAINTS = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"}
# EKS marks a node that it is about to upgrade with this key and value.
_EKS_UPGRADE_TAINT = ("eks.amazonaws.com/nodegroup", "unschedulable")


class Node(NamedTuple):
    """A node, as placement sees it."""

    name: str
    labels: Mapping[str, str]
    taints: list[Taint]
    allocatable: Amounts
    """The node's allocatable resources. Each pool of DRA devices, and HAMi's idle cards, also count as
    resources."""
    cordoned: bool
    """Whether it is unschedulable, or has a taint that announces a drain."""
    ready: bool
    devices: devices.NodeDevices
    ready_changed_at: datetime | None = None
    """When its `Ready` condition last changed."""

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE)


def read_node(body: Json, slices: Sequence[Json], table: devices.DeviceTable) -> Node:
    """Return the node that `body` describes. `slices` are the ResourceSlices that name it."""
    metadata = body["metadata"]
    spec = body.get("spec") or {}
    status = body.get("status") or {}
    conditions = status.get("conditions") or []
    ready: Json = next((condition for condition in conditions if condition["type"] == "Ready"), {})
    changed_at = ready.get("lastTransitionTime")
    taints = [
        Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in spec.get("taints") or []
    ]
    node_devices = devices.read_node_devices(body, slices, table)
    return Node(
        name=metadata["name"],
        labels=metadata.get("labels") or {},
        taints=taints,
        allocatable=dict(amounts.parse(status.get("allocatable"))) | _device_pools(node_devices),
        cordoned=bool(spec.get("unschedulable")) or any(map(_announces_drain, taints)),
        ready=ready.get("status", "True") == "True",
        devices=node_devices,
        ready_changed_at=datetime.fromisoformat(str(changed_at)) if changed_at else None,
    )


def _device_pools(node_devices: devices.NodeDevices) -> dict[str, int]:
    """Return the size of each pool of devices, and the number of cards that HAMi shares out."""
    pools = {offer.pool: count * amounts.UNIT for offer, count in node_devices.counts.items()}
    for offer, count in node_devices.counts.items():
        if offer.card_memory:
            cards = count // offer.per_card
            pools[devices.idle_cards_key(offer.pool, offer.per_card)] = cards * amounts.UNIT
    return pools


def _announces_drain(taint: Taint) -> bool:
    return taint.key in _DRAIN_TAINTS or (taint.key, taint.value) == _EKS_UPGRADE_TAINT
