"""The capacity cache: the cluster's objects, reduced to the fields that placement reads.

The operator fills it from its watches, and `omnistage plan` from a listing or a snapshot file.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import admission, amounts, hami_usage, occupants, priorities, quotas, usage
from omnistage_operator.capacity.inventory import Inventory, VolumeClaim
from omnistage_operator.capacity.nodes import Node, read_node
from omnistage_operator.capacity.occupants import ObjectId, Occupant
from omnistage_operator.capacity.usage import NamespacedName, Reservation

_ObjectKey: TypeAlias = tuple[str, str, str]
"""An object's namespace, name and uid."""


class _Consumer(NamedTuple):
    """A pod, or one of Omnistage's ResourceClaims, with its reservation."""

    reservation: Reservation
    owner: NamespacedName | None
    occupant: Occupant
    grants: tuple[devices.HamiGrant, ...] = ()
    """The cards that HAMi has given a pod."""
    allocated: tuple[devices.DraDeviceId, ...] = ()
    """The devices that are allocated to a ResourceClaim."""


class _ForeignClaim(NamedTuple):
    """An allocated ResourceClaim that Omnistage did not create."""

    allocated: tuple[devices.DraDeviceId, ...]


class _ParsedNode(NamedTuple):
    """A node, with the objects that it was read from."""

    body: Json
    slices: list[Json]
    node: Node


def _trim_node(body: Json) -> Json:
    """Return a Node without its images and heartbeats, which are most of its size and of its updates."""
    metadata = body["metadata"]
    status = body.get("status") or {}
    ready = [
        {key: condition.get(key) for key in ("type", "status", "lastTransitionTime")}
        for condition in status.get("conditions") or []
        if condition["type"] == "Ready"
    ]
    return {
        "metadata": {
            "name": metadata["name"],
            "labels": metadata.get("labels"),
            "annotations": metadata.get("annotations"),
        },
        "spec": body.get("spec"),
        "status": {
            "allocatable": status.get("allocatable"),
            "capacity": status.get("capacity"),
            "conditions": ready,
        },
    }


def _trim_resource_slice(body: Json) -> Json:
    return {"apiVersion": body.get("apiVersion"), "spec": dict(body["spec"])}


def _read_pod(body: Json) -> _Consumer | None:
    reservation = usage.pod_reservation(body)
    if reservation is None:
        return None
    grants = devices.read_grants(body["metadata"].get("annotations") or {})
    return _Consumer(
        reservation, usage.owning_pipeline(body), occupants.read_occupant(body, reservation), grants
    )


def _read_resource_claim(body: Json) -> _Consumer | _ForeignClaim | None:
    allocation = (body.get("status") or {}).get("allocation") or {}
    results = (allocation.get("devices") or {}).get("results") or []
    allocated = tuple(
        (result["driver"], result["pool"], result["device"])
        for result in results
        if not result.get("adminAccess")
    )
    if reservation := usage.claim_reservation(body):
        occupant = occupants.read_occupant(body, reservation)
        return _Consumer(reservation, occupant.owner, occupant, allocated=allocated)
    return _ForeignClaim(allocated) if allocated else None


def _read_volume_claim(body: Json) -> tuple[frozenset[str], str | None]:
    """Return the access modes of a PersistentVolumeClaim, and the name of its volume."""
    return frozenset(body["spec"].get("accessModes") or ()), body["spec"].get("volumeName")


def _read_volume(body: Json) -> list[Json]:
    """Return the node selector terms of a PersistentVolume."""
    affinity = body["spec"].get("nodeAffinity") or {}
    return list((affinity.get("required") or {}).get("nodeSelectorTerms") or [])


READERS: dict[str, Callable[[Json], Any]] = {
    "Node": _trim_node,
    "Pod": _read_pod,
    "ResourceSlice": _trim_resource_slice,
    "ResourceClaim": _read_resource_claim,
    "ResourceQuota": quotas.read_quota,
    "LimitRange": admission.read_limit_range,
    "Namespace": admission.read_namespace,
    "PersistentVolumeClaim": _read_volume_claim,
    "PersistentVolume": _read_volume,
    "PriorityClass": priorities.read_priority_class,
}
"""For each kind that is cached, the function that reduces an object to its entry, or to None for no entry."""


class CapacityCache:
    """A cache of the cluster's objects, from which it computes an `Inventory`."""

    def __init__(self, table: devices.DeviceTable, complete: bool = False) -> None:
        """If the cache is `complete`, an object that it has not been given does not exist."""
        self._table = table
        self._complete = complete
        self._entries: dict[str, dict[_ObjectKey, Any]] = {kind: {} for kind in READERS}
        self._used_by_node: dict[str, Counter[str]] = defaultdict(Counter)
        self._occupants: dict[str, dict[ObjectId, Occupant]] = {}
        """By node. Inventories share the inner dicts, so a change replaces one."""
        self._parsed_nodes: dict[str, _ParsedNode] = {}
        # These two are computed on demand, and reset by a change that affects them.
        self._inventory: Inventory | None = None
        self._admission_rules: dict[str, admission.NamespaceRules] | None = None

    def see(self, body: Json, gone: bool = False) -> bool:
        """Store an object, or remove it if it is `gone`. Return whether a waiting pod might now fit."""
        kind = body["kind"]
        metadata = body["metadata"]
        entries = self._entries[kind]
        key = metadata.get("namespace", "default"), metadata["name"], metadata.get("uid", "")
        old = entries.get(key)
        new = None if gone else READERS[kind](body)
        if old == new:
            return False
        self._inventory = None
        if kind in admission.KINDS:
            self._admission_rules = None
        if new is None:
            del entries[key]
        else:
            entries[key] = new
        if isinstance(old, _Consumer):
            self._used_by_node[old.reservation.node].subtract(old.reservation.amounts)
            self._set_occupant(old.reservation.node, (kind, *key), None)
        if isinstance(new, _Consumer):
            self._used_by_node[new.reservation.node].update(new.reservation.amounts)
            self._set_occupant(new.reservation.node, (kind, *key), new.occupant)
        only_takes_capacity = old is None and isinstance(new, _Consumer | _ForeignClaim)
        return not only_takes_capacity

    def priority(self, class_name: str | None) -> int:
        """Return the value of the named PriorityClass, or of the default one. It is 0 if there is none."""
        return priorities.find(self._priority_classes(), class_name).value

    def admission_rules(self) -> dict[str, admission.NamespaceRules]:
        """Return the admission rules of each namespace that has any."""
        if self._admission_rules is None:
            self._admission_rules = admission.by_namespace(self._entries)
        return self._admission_rules

    def inventory(self) -> Inventory:
        """Return the free capacity. The same object is returned until the cache changes."""
        if self._inventory is None:
            self._inventory = self._compute_inventory()
        return self._inventory

    def _compute_inventory(self) -> Inventory:
        nodes = self._read_nodes()
        free = {name: self._unreserved(node) for name, node in nodes.items()}
        held: dict[NamespacedName, list[Reservation]] = defaultdict(list)

        shared_with_dra = set()
        for name, offer in self._unreserved_dra_allocations(nodes):
            free[name][offer.pool] -= offer.per_card * amounts.UNIT
            if offer.selector is None:
                shared_with_dra.add((name, offer.resource))

        for reservation, owner, _ in self._extra_hami_usage(nodes):
            for resource, amount in reservation.amounts.items():
                free[reservation.node][resource] -= amount
            if owner:
                held[owner].append(reservation)

        mounts: dict[NamespacedName, Counter[str]] = defaultdict(Counter)
        for consumer in self._consumers():
            reservation = consumer.reservation
            if consumer.owner:
                held[consumer.owner].append(reservation)
            if reservation.node in nodes:
                for claim in reservation.volumes:
                    mounts[claim][reservation.node] += 1

        return Inventory(
            nodes=nodes,
            free=free,
            table=self._table,
            quotas=self._quotas_by_namespace(),
            volumes=self._volumes(),
            knows_all_volumes=self._complete,
            mounts=dict(mounts),
            held=dict(held),
            admission=self.admission_rules(),
            shared_with_dra=frozenset(shared_with_dra),
            occupants=dict(self._occupants),
            priority_classes=self._priority_classes(),
        )

    def _set_occupant(self, node: str, object_id: ObjectId, occupant: Occupant | None) -> None:
        if not node:
            return
        on_node = dict(self._occupants.get(node, {}))
        if occupant:
            on_node[object_id] = occupant
        else:
            del on_node[object_id]
        self._occupants[node] = on_node

    def _priority_classes(self) -> dict[str, priorities.PriorityClass]:
        return {name: found for (_, name, _), found in self._entries["PriorityClass"].items()}

    def _read_nodes(self) -> dict[str, Node]:
        """Return the nodes in the order of their names. Only those that have changed are parsed again."""
        slices_by_node: dict[str, list[Json]] = defaultdict(list)
        for body in self._entries["ResourceSlice"].values():
            slices_by_node[body["spec"].get("nodeName")].append(body)
        parsed_nodes = {}
        for (_, name, _), body in self._sorted_entries("Node"):
            slices = slices_by_node[name]
            parsed = self._parsed_nodes.get(name)
            if parsed is None or parsed.body is not body or parsed.slices != slices:
                parsed = _ParsedNode(body, slices, read_node(body, slices, self._table))
            parsed_nodes[name] = parsed
        self._parsed_nodes = parsed_nodes
        return {name: parsed.node for name, parsed in parsed_nodes.items()}

    def _unreserved(self, node: Node) -> dict[str, int]:
        used = self._used_by_node[node.name]
        return {resource: amount - used.get(resource, 0) for resource, amount in node.allocatable.items()}

    def _consumers(self) -> list[_Consumer]:
        entries = (*self._entries["Pod"].values(), *self._entries["ResourceClaim"].values())
        return [entry for entry in entries if isinstance(entry, _Consumer)]

    def _unreserved_dra_allocations(self, nodes: dict[str, Node]) -> Iterator[tuple[str, devices.Offer]]:
        """Yield the node and the offer of each allocated DRA device that no reservation counts."""
        allocated: set[devices.DraDeviceId] = set()
        for claim in self._entries["ResourceClaim"].values():
            if isinstance(claim, _ForeignClaim):
                allocated.update(claim.allocated)
                continue
            # The pool of one of Omnistage's claims is gone if its node has since gained a device plugin.
            node = nodes.get(claim.reservation.node)
            if node and node.allocatable.keys().isdisjoint(claim.reservation.amounts):
                allocated.update(claim.allocated)
        if not allocated:
            return
        for name, node in nodes.items():
            offers_by_pool = {offer.pool: offer for offer in node.devices.counts}
            for device_id, pool in node.devices.pool_by_device.items():
                if device_id in allocated:
                    yield name, offers_by_pool[pool]

    def _extra_hami_usage(self, nodes: dict[str, Node]) -> Iterator[hami_usage.PodUsage]:
        """Yield what pods use of HAMi's cards beyond their reservations."""
        hami_offers = [
            (name, offer)
            for name, node in nodes.items()
            for offer in node.devices.counts
            if offer.card_memory
        ]
        if not hami_offers:
            return
        pods_by_node: dict[str, list[hami_usage.PodUsage]] = defaultdict(list)
        for pod in self._entries["Pod"].values():
            pods_by_node[pod.reservation.node].append(
                hami_usage.PodUsage(pod.reservation, pod.owner, pod.grants)
            )
        for name, offer in hami_offers:
            yield from hami_usage.extra_reservations(name, offer, pods_by_node[name])

    def _quotas_by_namespace(self) -> dict[str, list[quotas.Quota]]:
        by_namespace: dict[str, list[quotas.Quota]] = defaultdict(list)
        for (namespace, _, _), quota in self._sorted_entries("ResourceQuota"):
            by_namespace[namespace].append(quota)
        return dict(by_namespace)

    def _volumes(self) -> dict[NamespacedName, VolumeClaim]:
        terms_by_volume = {name: terms for (_, name, _), terms in self._entries["PersistentVolume"].items()}
        return {
            (namespace, name): VolumeClaim(modes, terms_by_volume.get(volume, []))
            for (namespace, name, _), (modes, volume) in self._entries["PersistentVolumeClaim"].items()
        }

    def _sorted_entries(self, kind: str) -> list[tuple[_ObjectKey, Any]]:
        return sorted(self._entries[kind].items(), key=lambda item: item[0])
