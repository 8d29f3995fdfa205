"""The inventory: an immutable snapshot of the free capacity. A reservation returns a new inventory."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity.admission import NamespaceRules
from omnistage_operator.capacity.amounts import UNIT, Amounts
from omnistage_operator.capacity.node_amounts import NodeAmounts
from omnistage_operator.capacity.node_index import NodeIndex
from omnistage_operator.capacity.node_sets import NodeSet
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.capacity.occupants import ObjectId, Occupant
from omnistage_operator.capacity.priorities import PodPriority, PriorityClass
from omnistage_operator.capacity.quotas import Quota
from omnistage_operator.capacity.usage import NamespacedName, Reservation


class VolumeClaim(NamedTuple):
    """A PersistentVolumeClaim, with the node affinity of the volume that it is bound to."""

    access_modes: frozenset[str]
    node_terms: list[Json]
    """The node selector terms of the nodes that can mount it. Empty if any node can."""

    @property
    def is_multi_node(self) -> bool:
        """Whether several nodes can mount it at once."""
        return bool(self.access_modes & {"ReadWriteMany", "ReadOnlyMany"})


@dataclasses.dataclass(frozen=True)
class Inventory:
    """The cluster's nodes with their free resources, and the quotas and volumes that constrain a pod."""

    index: NodeIndex
    free: NodeAmounts
    used_by_priority: Mapping[PodPriority | None, NodeAmounts]
    """What the occupants of each priority use, except the permanent ones. None is for claims with no pod."""
    table: devices.DeviceTable
    quotas: Mapping[str, Sequence[Quota]]
    """By namespace."""
    volumes: Mapping[NamespacedName, VolumeClaim]
    knows_all_volumes: bool
    """Whether `volumes` has every claim in the cluster. A snapshot file may leave claims out."""
    mounts: Mapping[NamespacedName, Counter[str]]
    """For each PersistentVolumeClaim, the number of pods that mount it on each node."""
    held: Mapping[NamespacedName, Sequence[Reservation]]
    """The reservations of each pipeline. Only `with_reservations` and `with_added_reservations` change it."""
    admission: Mapping[str, NamespaceRules] = dataclasses.field(default_factory=dict)
    """The rules of each namespace that has any."""
    shared_with_dra: frozenset[tuple[str, str]] = frozenset()
    """Each node and resource whose device plugin may hand out a card that a DRA claim already has."""
    occupants: Mapping[str, Mapping[ObjectId, Occupant]] = dataclasses.field(default_factory=dict)
    """By node, the pods and claims that exist. No method changes it."""
    terminating: Mapping[ObjectId, Occupant] = dataclasses.field(default_factory=dict)
    """The occupants that are terminating. No method changes it."""
    foreign_claims: Mapping[str, Mapping[NamespacedName, Amounts]] = dataclasses.field(default_factory=dict)
    """For each node that has any, what the ResourceClaims of other workloads take of its pools."""
    priority_classes: Mapping[str, PriorityClass] = dataclasses.field(default_factory=dict)
    """By name."""

    @property
    def nodes(self) -> Mapping[str, Node]:
        """By name, in the order of the names."""
        return self.index.nodes

    def is_single_node_claim(self, claim: NamespacedName) -> bool:
        """Return whether only one node at a time can mount the PersistentVolumeClaim."""
        return claim in self.volumes and not self.volumes[claim].is_multi_node

    def total_free(self, resource: str) -> int:
        """Return how much of the resource is free on all nodes together. An overbooked node counts as 0."""
        return self.free.total(resource)

    def could_free(self, wanted: Amounts, below_priority: float) -> NodeSet:
        """Return the nodes that would have these amounts free without their occupants of lower priority.

        It may include some more nodes, because an overbooked node counts as full.
        """
        return self.free.having_with(self.used_below(below_priority), wanted)

    def used_below(self, priority: float) -> list[NodeAmounts]:
        """Return what the occupants of each lower priority use."""
        return [
            used
            for own, used in self.used_by_priority.items()
            if own is None or own.resolve(self.priority_classes) < priority
        ]

    def free_device_count(self) -> int:
        """Return the free devices of all kinds on all nodes. Each share of a shared device counts as one."""
        total = 0
        for nodes in self.index.profiles:
            for offer in self.nodes[next(iter(nodes))].devices.counts:
                for part in self.free.split_by_amount(nodes, [offer.pool]):
                    total += len(part) * max(self.free[next(iter(part))][offer.pool], 0)
        return total // UNIT

    def restricted_to(self, node_names: Iterable[str]) -> Self:
        """Return the inventory with only these nodes. Names that it does not have are ignored."""
        index = NodeIndex({name: self.nodes[name] for name in node_names if name in self.nodes})
        numbering = index.numbering
        used = {priority: used.restricted_to(numbering) for priority, used in self.used_by_priority.items()}
        return dataclasses.replace(
            self, index=index, free=self.free.restricted_to(numbering), used_by_priority=used
        )

    def without_pipeline(self, pipeline: NamespacedName) -> Self:
        """Return the inventory in which the capacity that the pipeline holds is free."""
        return self.plus(self.held.get(pipeline, ()))

    def with_added_reservations(self, pipeline: NamespacedName, reservations: Sequence[Reservation]) -> Self:
        """Return the inventory in which the pipeline holds these reservations too."""
        return self.with_reservations(pipeline, [*self.held.get(pipeline, ()), *reservations])

    def with_reservations(self, pipeline: NamespacedName, reservations: Sequence[Reservation]) -> Self:
        """Return the inventory in which the pipeline holds these reservations, and no others."""
        inventory = self.without_pipeline(pipeline).minus(reservations)
        return dataclasses.replace(inventory, held={**self.held, pipeline: reservations})

    def minus(self, reservations: Iterable[Reservation]) -> Self:
        """Return the inventory in which the capacity of these reservations is taken."""
        return self._subtract(reservations, sign=1)

    def plus(self, reservations: Iterable[Reservation]) -> Self:
        """Return the inventory in which the capacity of these reservations is free again."""
        return self._subtract(reservations, sign=-1)

    def _subtract(self, reservations: Iterable[Reservation], sign: int) -> Self:
        free: dict[str, Amounts] = {}
        quotas: dict[str, Sequence[Quota]] = {}
        mounts: dict[NamespacedName, Counter[str]] = {}
        for node, taken, claims, charge in reservations:
            if node in self.nodes:
                before = free.get(node) or self.free[node]
                free[node] = {name: left - sign * taken.get(name, 0) for name, left in before.items()}
                for claim in set(claims):
                    pods_by_node = mounts.get(claim, self.mounts.get(claim, Counter()))
                    mounts[claim] = pods_by_node + Counter({node: sign})
            if charge and charge.namespace in self.quotas:
                of_namespace = quotas.get(charge.namespace, self.quotas[charge.namespace])
                quotas[charge.namespace] = [quota.minus(charge, sign) for quota in of_namespace]
        if not free and not quotas:
            return self
        return dataclasses.replace(
            self,
            free=self.free.updated(free),
            quotas={**self.quotas, **quotas} if quotas else self.quotas,
            mounts={**self.mounts, **mounts} if mounts else self.mounts,
        )
