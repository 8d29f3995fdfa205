from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.constraints import Taint

ZONE = "topology.kubernetes.io/zone"
# Autoscalers mark a node that they are about to drain with one of these, and may not cordon it.
_PARTING = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"}
# EKS marks a node that it is about to upgrade with this key and value.
_EKS_UPGRADE = ("eks.amazonaws.com/nodegroup", "unschedulable")


class Node(NamedTuple):
    """What placement reads of a node."""

    name: str
    labels: Mapping[str, str]
    taints: list[Taint]
    allocatable: Amounts
    """With each pool of DRA devices, and HAMi's idle cards, as one more resource."""
    cordoned: bool
    ready: bool
    devices: devices.NodeDevices
    since: datetime | None = None
    """When it turned ready, or not ready."""

    @property
    def places(self) -> tuple[str | None, str | None]:
        """What it shares with its near and its farther neighbours."""
        return self.devices.domain, self.labels.get(ZONE)


def read_node(body: Json, slices: Sequence[Json], table: devices.DeviceTable) -> Node:
    metadata, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    ready: Json = next((each for each in status.get("conditions") or [] if each["type"] == "Ready"), {})
    taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints") or []]
    since = ready.get("lastTransitionTime")
    stock = devices.read_node_devices(body, slices, table)
    pools = {offer.pool: count * amounts.UNIT for offer, count in stock.counts.items()}
    for offer, count in stock.counts.items():
        if offer.card_memory:
            pools[devices.idle_cards_key(offer.pool, offer.per_card)] = count // offer.per_card * amounts.UNIT
    return Node(
        name=metadata["name"],
        labels=metadata.get("labels") or {},
        taints=taints,
        allocatable=dict(amounts.parse(status.get("allocatable"))) | pools,
        cordoned=bool(spec.get("unschedulable")) or any(map(_announces_drain, taints)),
        ready=ready.get("status", "True") == "True",
        devices=stock,
        since=datetime.fromisoformat(str(since)) if since else None,
    )


def _announces_drain(taint: Taint) -> bool:
    return taint.key in _PARTING or (taint.key, taint.value) == _EKS_UPGRADE
