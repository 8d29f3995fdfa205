"""The cluster's objects, boiled down to what placement reads. Watches and snapshots both fill these."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import admission, amounts, hami_usage, quotas, usage
from omnistage_operator.capacity.inventory import Inventory, VolumeClaim
from omnistage_operator.capacity.nodes import Node, read_node
from omnistage_operator.capacity.usage import NamespacedName, Reservation


class _Held(NamedTuple):
    reservation: Reservation
    owner: NamespacedName | None
    grants: tuple[devices.HamiGrant, ...] = ()
    """The cards that HAMi has given a pod."""
    allocated: tuple[tuple[str, str, str], ...] = ()
    """The DRA devices of one of Omnistage's claims."""


class _Allocation(NamedTuple):
    devices: tuple[tuple[str, str, str], ...]


def _node(body: Json) -> Json:
    """Without its list of images and its heartbeats, which are most of its size and all of its changes."""
    metadata, status = body["metadata"], body.get("status") or {}
    ready = [
        {key: c.get(key) for key in ("type", "status", "lastTransitionTime")}
        for c in status.get("conditions") or []
        if c["type"] == "Ready"
    ]
    return {
        "metadata": {key: metadata.get(key) for key in ("labels", "annotations")}
        | {"name": metadata["name"]},
        "spec": body.get("spec"),
        "status": {key: status.get(key) for key in ("allocatable", "capacity")} | {"conditions": ready},
    }


def _pod(body: Json) -> _Held | None:
    reservation = usage.pod_reservation(body)
    annotations = body["metadata"].get("annotations") or {}
    return reservation and _Held(reservation, usage.owning_pipeline(body), devices.read_grants(annotations))


def _claim(body: Json) -> _Held | _Allocation | None:
    allocation = (body.get("status") or {}).get("allocation") or {}
    results = [
        each for each in (allocation.get("devices") or {}).get("results") or [] if not each.get("adminAccess")
    ]
    allocated = tuple((each["driver"], each["pool"], each["device"]) for each in results)
    if reservation := usage.claim_reservation(body):
        return _Held(reservation, usage.owning_pipeline(body), allocated=allocated)
    return _Allocation(allocated) if allocated else None


def _volume_claim(body: Json) -> tuple[frozenset[str], str | None]:
    return frozenset(body["spec"].get("accessModes") or ()), body["spec"].get("volumeName")


def _volume(body: Json) -> list[Json]:
    return list(
        ((body["spec"].get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms") or []
    )


READERS: dict[str, Callable[[Json], Any]] = {
    "Node": _node,
    "Pod": _pod,
    "ResourceSlice": lambda body: {"apiVersion": body.get("apiVersion"), "spec": dict(body["spec"])},
    "ResourceClaim": _claim,
    "ResourceQuota": quotas.read_quota,
    "LimitRange": admission.read_limit_range,
    "Namespace": admission.read_namespace,
    "PersistentVolumeClaim": _volume_claim,
    "PersistentVolume": _volume,
    "PriorityClass": lambda body: (int(body.get("value", 0)), bool(body.get("globalDefault"))),
}


class CapacityCache:
    """A cache of the cluster's objects, from which it counts an `Inventory`."""

    def __init__(self, table: devices.DeviceTable, complete: bool = False) -> None:
        """If `complete`, what is not in the books does not exist."""
        self._table, self._complete = table, complete
        self._entries: dict[str, dict[tuple[str, str, str], Any]] = {kind: {} for kind in READERS}
        self._used: dict[str, Counter[str]] = defaultdict(Counter)
        self._nodes: dict[str, tuple[Json, list[Json], Node]] = {}
        self._counted: Inventory | None = None
        self._admission: dict[str, admission.NamespaceRules] | None = None

    def see(self, body: Json, gone: bool = False) -> bool:
        """Take in an object. Returns whether a pod that did not fit before might fit now."""
        metadata, entries = body["metadata"], self._entries[body["kind"]]
        key = metadata.get("namespace", "default"), metadata["name"], metadata.get("uid", "")
        old, new = entries.get(key), None if gone else READERS[body["kind"]](body)
        if old == new:
            return False
        self._counted = None
        if body["kind"] in admission.KINDS:
            self._admission = None
        if new is None:
            del entries[key]
        else:
            entries[key] = new
        if isinstance(old, _Held):
            self._used[old.reservation.node].subtract(old.reservation.amounts)
        if isinstance(new, _Held):
            self._used[new.reservation.node].update(new.reservation.amounts)
        return old is not None or not isinstance(new, _Held | _Allocation)

    def priority(self, class_name: str | None) -> int:
        classes = self._entries["PriorityClass"].items()
        chosen = (
            value
            for (_, name, _), (value, default) in classes
            if (name == class_name if class_name else default)
        )
        return int(next(chosen, 0))

    def admission_rules(self) -> dict[str, admission.NamespaceRules]:
        """Return what admission asks of a pod, by namespace."""
        if self._admission is None:
            self._admission = admission.by_namespace(self._entries)
        return self._admission

    def inventory(self) -> Inventory:
        self._counted = self._counted or self._count()
        return self._counted

    def _count(self) -> Inventory:
        nodes = self._read_nodes()
        free = {}
        for name, node in nodes.items():
            used = self._used[name]
            free[name] = {resource: n - used.get(resource, 0) for resource, n in node.allocatable.items()}
        shared_with_dra = set()
        for name, offer in self._allocated(nodes):
            free[name][offer.pool] -= offer.per_card * amounts.UNIT
            if offer.selector is None:
                shared_with_dra.add((name, offer.resource))
        held: dict[NamespacedName, list[Reservation]] = defaultdict(list)
        for reservation, owner, _ in self._hami_holds(nodes):
            for resource, amount in reservation.amounts.items():
                free[reservation.node][resource] -= amount
            if owner:
                held[owner].append(reservation)
        mounts: dict[NamespacedName, Counter[str]] = defaultdict(Counter)
        for entry in (*self._entries["Pod"].values(), *self._entries["ResourceClaim"].values()):
            if isinstance(entry, _Held):
                if entry.owner:
                    held[entry.owner].append(entry.reservation)
                for claim in entry.reservation.volumes if entry.reservation.node in nodes else ():
                    mounts[claim][entry.reservation.node] += 1
        limits: dict[str, list[quotas.Quota]] = defaultdict(list)
        for (namespace, _, _), quota in sorted(
            self._entries["ResourceQuota"].items(), key=lambda item: item[0]
        ):
            limits[namespace].append(quota)
        return Inventory(
            nodes,
            free,
            self._table,
            dict(limits),
            self._volumes(),
            self._complete,
            dict(mounts),
            dict(held),
            self.admission_rules(),
            shared_with_dra=frozenset(shared_with_dra),
        )

    def _read_nodes(self) -> dict[str, Node]:
        """By name, in order. Only those that have changed are read again."""
        slices: dict[str, list[Json]] = defaultdict(list)
        for body in self._entries["ResourceSlice"].values():
            slices[body["spec"].get("nodeName")].append(body)
        read = {}
        for (_, name, _), body in sorted(self._entries["Node"].items(), key=lambda item: item[0]):
            known = self._nodes.get(name)
            fresh = known and known[0] is body and known[1] == slices[name]
            read[name] = (
                known if known and fresh else (body, slices[name], read_node(body, slices[name], self._table))
            )
        self._nodes = read
        return {name: node for name, (_, _, node) in read.items()}

    def _allocated(self, nodes: dict[str, Node]) -> Iterator[tuple[str, devices.Offer]]:
        """The node and offer of each allocated DRA device that no hold counts."""
        claims = self._entries["ResourceClaim"].values()
        taken = {device for claim in claims if isinstance(claim, _Allocation) for device in claim.devices}
        for claim in claims:
            # Its pool is gone if the node has since gained a device plugin.
            node = nodes.get(claim.reservation.node) if isinstance(claim, _Held) else None
            if node and node.allocatable.keys().isdisjoint(claim.reservation.amounts):
                taken.update(claim.allocated)
        for name, node in nodes.items() if taken else ():
            offers = {offer.pool: offer for offer in node.devices.counts}
            yield from ((name, offers[pool]) for id_, pool in node.devices.devices.items() if id_ in taken)

    def _hami_holds(self, nodes: dict[str, Node]) -> Iterator[hami_usage.PodUsage]:
        """What pods use of HAMi's cards beyond their holds."""
        offers = [
            (name, each) for name, node in nodes.items() for each in node.devices.counts if each.card_memory
        ]
        pods: dict[str, list[hami_usage.PodUsage]] = defaultdict(list)
        for pod in self._entries["Pod"].values() if offers else ():
            pods[pod.reservation.node].append(hami_usage.PodUsage(pod.reservation, pod.owner, pod.grants))
        for name, offer in offers:
            yield from hami_usage.extra_reservations(name, offer, pods[name])

    def _volumes(self) -> dict[NamespacedName, VolumeClaim]:
        terms = {name: terms for (_, name, _), terms in self._entries["PersistentVolume"].items()}
        return {
            (namespace, name): VolumeClaim(modes, terms.get(bound, []))
            for (namespace, name, _), (modes, bound) in self._entries["PersistentVolumeClaim"].items()
        }
