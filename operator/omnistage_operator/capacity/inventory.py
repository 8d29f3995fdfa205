"""What is free at one moment. An inventory never changes: taking from it gives another."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Self, TypeAlias

from omnistage_api import Json
from omnistage_operator import devices, names
from omnistage_operator.capacity import amounts, quotas
from omnistage_operator.capacity.admission import Admission
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.constraints import Taint

Key: TypeAlias = tuple[str, str]
"""A namespace and a name. For a pipeline the name is its label, which is all that its children carry."""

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
    stock: devices.Stock
    since: datetime | None = None
    """When it turned ready, or not ready."""

    @property
    def places(self) -> tuple[str | None, str | None]:
        """What it shares with its near and its farther neighbours."""
        return self.stock.domain, self.labels.get(ZONE)


class Hold(NamedTuple):
    """What a pod or a claim takes: resources on a node, volume claims and quota."""

    node: str
    amounts: Amounts
    volumes: tuple[Key, ...] = ()
    charge: quotas.Charge | None = None


class Volume(NamedTuple):
    """A PersistentVolumeClaim, with the volume that it is bound to."""

    modes: frozenset[str]
    terms: list[Json]
    """Where it can be mounted."""

    @property
    def travels(self) -> bool:
        """Whether several nodes can mount it at once."""
        return bool(self.modes & {"ReadWriteMany", "ReadOnlyMany"})


def node(body: Json, slices: Sequence[Json], table: devices.Table) -> Node:
    metadata, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    ready: Json = next((each for each in status.get("conditions") or [] if each["type"] == "Ready"), {})
    taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints") or []]
    since = ready.get("lastTransitionTime")
    stock = devices.stock(body, slices, table)
    pools = {offer.pool: count * amounts.UNIT for offer, count in stock.counts.items()}
    for offer, count in stock.counts.items():
        if offer.card_memory:
            pools[devices.idle_cards(offer.pool, offer.per_card)] = count // offer.per_card * amounts.UNIT
    return Node(
        name=metadata["name"],
        labels=metadata.get("labels") or {},
        taints=taints,
        allocatable=dict(amounts.read(status.get("allocatable"))) | pools,
        cordoned=bool(spec.get("unschedulable")) or any(map(_announces_drain, taints)),
        ready=ready.get("status", "True") == "True",
        stock=stock,
        since=datetime.fromisoformat(str(since)) if since else None,
    )


def _announces_drain(taint: Taint) -> bool:
    return taint.key in _PARTING or (taint.key, taint.value) == _EKS_UPGRADE


def pod_hold(pod: Json) -> Hold | None:
    """A stage pod holds its place from its creation, and any pod until it has ended or is gone."""
    metadata, spec = pod["metadata"], pod["spec"]
    annotations = metadata.get("annotations") or {}
    place = spec.get("nodeName") or annotations.get(names.NODE, "")
    ours = owner(pod) is not None
    if not (place or ours) or (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return None
    namespace = metadata.get("namespace", "default")
    charge = quotas.charge(namespace, spec) if ours else None
    taken = amounts.demand(spec)
    if ours and (booked := annotations.get(names.BOOKED, "")).isdecimal():
        resource = annotations.get(names.RESOURCE, "")
        if cards := taken[resource] // amounts.UNIT:
            taken[devices.idle_cards(resource, int(booked) // cards)] = cards * amounts.UNIT
        taken[resource] = int(booked) * amounts.UNIT
    return Hold(place, dict(taken), volumes(namespace, spec), charge)


def promise(claim: Json) -> Hold | None:
    """What one of Omnistage's ResourceClaims stands for, whether or not it has been allocated yet."""
    annotations = claim["metadata"].get("annotations") or {}
    if names.POOL not in annotations:
        return None
    request = claim["spec"]["devices"]["requests"][0]["exactly"]
    usage = quotas.device_usage(request["deviceClassName"], request["count"], claimed=True)
    charge = quotas.Charge(claim["metadata"]["namespace"], None, usage)
    return Hold(
        annotations[names.NODE], {annotations[names.POOL]: request["count"] * amounts.UNIT}, (), charge
    )


def owner(body: Json) -> Key | None:
    """The pipeline whose stage pod or claim this is."""
    labels = body["metadata"].get("labels") or {}
    ours = labels.get(names.COMPONENT) == "stage" and names.PIPELINE in labels
    return (body["metadata"].get("namespace", "default"), labels[names.PIPELINE]) if ours else None


def volumes(namespace: str, spec: Json) -> tuple[Key, ...]:
    sources = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or [])
    return tuple((namespace, str(source.get("claimName"))) for source in sources if isinstance(source, dict))


@dataclasses.dataclass(frozen=True)
class Inventory:
    """The cluster's nodes, with their free resources, and the quotas and volumes that bind a pod."""

    nodes: Mapping[str, Node]
    free: Mapping[str, Amounts]
    table: devices.Table
    quotas: Mapping[str, Sequence[quotas.Quota]]
    """By namespace."""
    volumes: Mapping[Key, Volume]
    knows_all_volumes: bool
    mounts: Mapping[Key, Counter[str]]
    """The number of pods that mount each claim, by node."""
    held: Mapping[Key, Sequence[Hold]]
    """What each pipeline held when this was counted."""
    admission: Mapping[str, Admission] = dataclasses.field(default_factory=dict)
    """By namespace, for those that have any rules."""
    also_claimed: frozenset[tuple[str, str]] = frozenset()
    """The nodes and resources whose device plugin may hand out a card that a DRA claim has."""

    def without(self, pipeline: Key) -> Self:
        return self.taking(self.held.get(pipeline, ()), sign=-1)

    def reserving(self, pipeline: Key, holds: Sequence[Hold]) -> Self:
        """With the pipeline holding these too."""
        return self.rebooking(pipeline, [*self.held.get(pipeline, ()), *holds])

    def rebooking(self, pipeline: Key, holds: Sequence[Hold]) -> Self:
        """With the pipeline holding these, in place of what it held."""
        return dataclasses.replace(self.without(pipeline).taking(holds), held={**self.held, pipeline: holds})

    def taking(self, holds: Iterable[Hold], sign: int = 1) -> Self:
        free, limits, mounts = dict(self.free), dict(self.quotas), dict(self.mounts)
        for place, taken, claims, charge in holds:
            if place in free:
                free[place] = {name: left - sign * taken.get(name, 0) for name, left in free[place].items()}
                mounts |= {claim: mounts.get(claim, Counter()) + Counter({place: sign}) for claim in claims}
            if charge and charge.namespace in limits:
                limits[charge.namespace] = [quota.taking(charge, sign) for quota in limits[charge.namespace]]
        return dataclasses.replace(self, free=free, quotas=limits, mounts=mounts)
