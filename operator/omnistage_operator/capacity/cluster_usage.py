"""The usage of all nodes. Only the nodes on which something has changed are counted again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from omnistage_operator.capacity import node_sets, node_usage
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.node_amounts import NodeAmounts
from omnistage_operator.capacity.node_index import NodeIndex
from omnistage_operator.capacity.node_sets import NodeMap
from omnistage_operator.capacity.node_usage import Consumer, NodeUsage
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.capacity.occupants import ObjectId, Occupant
from omnistage_operator.capacity.priorities import PodPriority
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.devices import DraDeviceId

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_UNUSED = NodeUsage()


class ClusterUsage:
    """The cluster's consumers by node, and the fields of an `Inventory` that follow from them.

    The public attributes are current after `refresh`. Inventories share their values, and another thread may
    be reading those, so a value is replaced and never changed.
    """

    def __init__(self) -> None:
        self.index = NodeIndex({})
        self.free = NodeAmounts.of(self.index.numbering, {})
        self.used_by_priority: Mapping[PodPriority | None, NodeAmounts] = {}
        self.occupants: NodeMap[Mapping[ObjectId, Occupant]] = node_sets.node_map(self.index.numbering, [])
        self.terminating: Mapping[ObjectId, Occupant] = {}
        self.foreign_claims: Mapping[str, Mapping[NamespacedName, Amounts]] = {}
        self.held: Mapping[NamespacedName, Sequence[Reservation]] = {}
        self.mounts: Mapping[NamespacedName, Counter[str]] = {}
        self.shared_with_dra: frozenset[tuple[str, str]] = frozenset()
        self._consumers: dict[str, dict[ObjectId, Consumer]] = defaultdict(dict)
        self._foreign_devices: dict[DraDeviceId, list[NamespacedName]] = {}
        self._nodes_by_device: dict[DraDeviceId, list[str]] = {}
        self._usages: dict[str, NodeUsage] = {}
        self._outdated: set[str] = set()
        """The nodes whose usage must be counted again."""

    def set_nodes(self, nodes: Mapping[str, Node]) -> None:
        before = self.index.nodes
        changed = {name for name in before.keys() | nodes.keys() if before.get(name) != nodes.get(name)}
        if not changed:
            return
        self.index = NodeIndex(nodes, self.index.numbering if nodes.keys() == before.keys() else None)
        self._outdated |= changed
        self._nodes_by_device = {}
        for name, node in nodes.items():
            for device_id in node.devices.pool_by_device:
                self._nodes_by_device.setdefault(device_id, []).append(name)

    def add_consumer(self, object_id: ObjectId, consumer: Consumer) -> None:
        node = consumer.occupant.reservation.node
        self._consumers[node][object_id] = consumer
        self._outdated.add(node)

    def remove_consumer(self, object_id: ObjectId, consumer: Consumer) -> None:
        node = consumer.occupant.reservation.node
        del self._consumers[node][object_id]
        if not self._consumers[node]:
            del self._consumers[node]
        self._outdated.add(node)

    def add_foreign_claim(self, claim: NamespacedName, device_ids: Iterable[DraDeviceId]) -> None:
        for device_id in device_ids:
            self._foreign_devices.setdefault(device_id, []).append(claim)
            self._outdated.update(self._nodes_by_device.get(device_id, ()))

    def remove_foreign_claim(self, claim: NamespacedName, device_ids: Iterable[DraDeviceId]) -> None:
        for device_id in device_ids:
            self._foreign_devices[device_id].remove(claim)
            if not self._foreign_devices[device_id]:
                del self._foreign_devices[device_id]
            self._outdated.update(self._nodes_by_device.get(device_id, ()))

    def refresh(self) -> None:
        """Count the outdated nodes again."""
        nodes = self.index.nodes
        usages = {
            name: node_usage.compute(nodes.get(name), self._consumers.get(name, {}), self._foreign_devices)
            for name in sorted(self._outdated)
        }
        self._outdated.clear()
        self._update_held(usages)
        self._update_mounts(usages)
        self._update_terminating(usages)
        self._update_dra(usages)
        self._usages |= usages
        for name, usage in usages.items():
            if usage == _UNUSED:
                del self._usages[name]

        numbering = self.index.numbering
        if self.occupants.numbering is not numbering:
            # The nodes have new numbers, so every map is filled again.
            usages = self._usages
            self.free = NodeAmounts.of(numbering, {})
            self.used_by_priority = {}
            self.occupants = node_sets.node_map(numbering, [_UNUSED.occupants] * len(nodes))
        self._update_node_maps({name: usage for name, usage in usages.items() if name in nodes})

    def _usage(self, node: str) -> NodeUsage:
        return self._usages.get(node, _UNUSED)

    def _update_node_maps(self, usages: Mapping[str, NodeUsage]) -> None:
        self.free = self.free.updated({name: usage.free for name, usage in usages.items()})
        self.occupants = self.occupants.updated({name: usage.occupants for name, usage in usages.items()})
        by_priority = dict(self.used_by_priority)
        for priority in {priority for usage in usages.values() for priority in usage.used_by_priority}:
            if priority not in by_priority:
                by_priority[priority] = NodeAmounts.of(self.index.numbering, {})
        for priority, used in by_priority.items():
            after = {name: usage.used_by_priority.get(priority, {}) for name, usage in usages.items()}
            by_priority[priority] = used.updated(
                {name: after[name] for name in after if after[name] != used[name]}
            )
        self.used_by_priority = by_priority

    def _update_held(self, usages: Mapping[str, NodeUsage]) -> None:
        changes: dict[NamespacedName, list[Reservation]] = {}
        for name, usage in usages.items():
            before = self._usage(name).held
            for pipeline in {**before, **usage.held} if before != usage.held else ():
                held = changes.get(pipeline, self.held.get(pipeline, ()))
                elsewhere = [reservation for reservation in held if reservation.node != name]
                changes[pipeline] = [*elsewhere, *usage.held.get(pipeline, ())]
        self.held = _with_changes(self.held, changes)

    def _update_mounts(self, usages: Mapping[str, NodeUsage]) -> None:
        changes: dict[NamespacedName, Counter[str]] = {}
        for name, usage in usages.items():
            before = self._usage(name).mounts
            for claim, _ in before.items() ^ usage.mounts.items():
                if claim not in changes:
                    changes[claim] = Counter(self.mounts.get(claim, ()))
                changes[claim][name] = usage.mounts.get(claim, 0)
                if not changes[claim][name]:
                    del changes[claim][name]
        self.mounts = _with_changes(self.mounts, changes)

    def _update_terminating(self, usages: Mapping[str, NodeUsage]) -> None:
        before = _terminating(map(self._usage, usages))
        after = _terminating(usages.values())
        if before != after:
            self.terminating = _with_changes(self.terminating, {**dict.fromkeys(before), **after})

    def _update_dra(self, usages: Mapping[str, NodeUsage]) -> None:
        claims = {}
        toggled: set[tuple[str, str]] = set()
        for name, usage in usages.items():
            before = self._usage(name)
            if usage.foreign_claims != before.foreign_claims:
                claims[name] = usage.foreign_claims
            toggled |= usage.shared_with_dra ^ before.shared_with_dra
        self.foreign_claims = _with_changes(self.foreign_claims, claims)
        if toggled:
            self.shared_with_dra ^= toggled


def _terminating(usages: Iterable[NodeUsage]) -> dict[ObjectId, Occupant]:
    occupants = (item for usage in usages for item in usage.occupants.items())
    return {object_id: occupant for object_id, occupant in occupants if occupant.gone_by}


def _with_changes(
    mapping: Mapping[_Key, _Value], changes: Mapping[_Key, _Value | None]
) -> Mapping[_Key, _Value]:
    """Return the mapping with the changes, or the same object if there are none. An empty value deletes."""
    if not changes:
        return mapping
    changed = dict(mapping)
    for key, value in changes.items():
        if value:
            changed[key] = value
        else:
            del changed[key]
    return changed
