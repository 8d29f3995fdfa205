"""The capacity cache: the cluster's objects, reduced to the fields that placement reads.

The operator fills it from its watches, and `omnistage plan` from a listing or a snapshot file.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import admission, occupants, priorities, quotas, usage
from omnistage_operator.capacity.cluster_usage import ClusterUsage
from omnistage_operator.capacity.inventory import Inventory, VolumeClaim
from omnistage_operator.capacity.node_usage import Consumer
from omnistage_operator.capacity.nodes import Node, read_node
from omnistage_operator.capacity.usage import NamespacedName

_ObjectKey: TypeAlias = tuple[str, str, str]
"""An object's namespace, name and uid."""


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


def _read_pod(body: Json) -> Consumer | None:
    reservation = usage.pod_reservation(body)
    if reservation is None:
        return None
    grants = devices.read_grants(body["metadata"].get("annotations") or {})
    return Consumer(occupants.read_occupant(body, reservation), grants)


def _read_resource_claim(body: Json) -> Consumer | _ForeignClaim | None:
    allocation = (body.get("status") or {}).get("allocation") or {}
    results = (allocation.get("devices") or {}).get("results") or []
    allocated = tuple(
        (result["driver"], result["pool"], result["device"])
        for result in results
        if not result.get("adminAccess")
    )
    if reservation := usage.claim_reservation(body):
        return Consumer(occupants.read_occupant(body, reservation), allocated=allocated)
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
    """A cache of the cluster's objects, from which it computes an `Inventory`.

    Only the parts of the inventory that an object affects are computed again when the object changes.
    """

    def __init__(self, table: devices.DeviceTable, complete: bool = False) -> None:
        """If the cache is `complete`, an object that it has not been given does not exist."""
        self._table = table
        self._complete = complete
        self._entries: dict[str, dict[_ObjectKey, Any]] = {kind: {} for kind in READERS}
        self._parsed_nodes: dict[str, _ParsedNode] = {}
        self._usage = ClusterUsage()
        self._inventory: Inventory | None = None
        self._changed_kinds: set[str] = set()
        """The kinds that have changed since the inventory was computed."""
        self._quotas: dict[str, list[quotas.Quota]] = {}
        self._volumes: dict[NamespacedName, VolumeClaim] = {}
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
        self._changed_kinds.add(kind)
        if kind in admission.KINDS:
            self._admission_rules = None
        if new is None:
            del entries[key]
        else:
            entries[key] = new
        if isinstance(old, Consumer):
            self._usage.remove_consumer((kind, *key), old)
        elif isinstance(old, _ForeignClaim):
            self._usage.remove_foreign_claim(key[:2], old.allocated)
        if isinstance(new, Consumer):
            self._usage.add_consumer((kind, *key), new)
        elif isinstance(new, _ForeignClaim):
            self._usage.add_foreign_claim(key[:2], new.allocated)
        only_takes_capacity = old is None and isinstance(new, Consumer | _ForeignClaim)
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
        if self._inventory is None or self._changed_kinds:
            self._inventory = self._compute_inventory()
            self._changed_kinds.clear()
        return self._inventory

    def _compute_inventory(self) -> Inventory:
        if self._changed_kinds & {"Node", "ResourceSlice"}:
            self._usage.set_nodes(self._read_nodes())
        if self._changed_kinds & {"PersistentVolume", "PersistentVolumeClaim"}:
            self._volumes = self._read_volumes()
        if "ResourceQuota" in self._changed_kinds:
            self._quotas = self._quotas_by_namespace()
        self._usage.refresh()
        return Inventory(
            index=self._usage.index,
            free=self._usage.free,
            used_by_priority=self._usage.used_by_priority,
            table=self._table,
            quotas=self._quotas,
            volumes=self._volumes,
            knows_all_volumes=self._complete,
            mounts=self._usage.mounts,
            held=self._usage.held,
            admission=self.admission_rules(),
            shared_with_dra=self._usage.shared_with_dra,
            occupants=self._usage.occupants,
            terminating=self._usage.terminating,
            foreign_claims=self._usage.foreign_claims,
            priority_classes=self._priority_classes(),
        )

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

    def _quotas_by_namespace(self) -> dict[str, list[quotas.Quota]]:
        by_namespace: dict[str, list[quotas.Quota]] = defaultdict(list)
        for (namespace, _, _), quota in self._sorted_entries("ResourceQuota"):
            by_namespace[namespace].append(quota)
        return dict(by_namespace)

    def _read_volumes(self) -> dict[NamespacedName, VolumeClaim]:
        terms_by_volume = {name: terms for (_, name, _), terms in self._entries["PersistentVolume"].items()}
        return {
            (namespace, name): VolumeClaim(modes, terms_by_volume.get(volume, []))
            for (namespace, name, _), (modes, volume) in self._entries["PersistentVolumeClaim"].items()
        }

    def _sorted_entries(self, kind: str) -> list[tuple[_ObjectKey, Any]]:
        return sorted(self._entries[kind].items(), key=lambda item: item[0])
