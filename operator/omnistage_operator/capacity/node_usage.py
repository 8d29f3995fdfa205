"""The usage of one node: what its pods and ResourceClaims take, and what they leave free."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_operator import devices
from omnistage_operator.capacity import amounts, hami_usage
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.capacity.occupants import ObjectId, Occupant
from omnistage_operator.capacity.priorities import PodPriority
from omnistage_operator.capacity.usage import NamespacedName, Reservation

ForeignDevices: TypeAlias = Mapping[devices.DraDeviceId, Sequence[NamespacedName]]
"""Each DRA device that is allocated to ResourceClaims which Omnistage did not create, with those claims."""


class Consumer(NamedTuple):
    """A pod, or one of Omnistage's ResourceClaims, with the devices that it has been given."""

    occupant: Occupant
    grants: tuple[devices.HamiGrant, ...] = ()
    """The cards that HAMi has given a pod."""
    allocated: tuple[devices.DraDeviceId, ...] = ()
    """The devices that are allocated to a ResourceClaim."""


class NodeUsage(NamedTuple):
    """One node's part of each field of an `Inventory`. The default value is an unused name."""

    free: Amounts = {}
    occupants: Mapping[ObjectId, Occupant] = {}
    held: Mapping[NamespacedName, Sequence[Reservation]] = {}
    used_by_priority: Mapping[PodPriority | None, Amounts] = {}
    mounts: Mapping[NamespacedName, int] = {}
    foreign_claims: Mapping[NamespacedName, Amounts] = {}
    shared_with_dra: frozenset[tuple[str, str]] = frozenset()


def compute(
    node: Node | None, consumers: Mapping[ObjectId, Consumer], foreign_devices: ForeignDevices
) -> NodeUsage:
    """Return the usage of a node.

    `node` is None for the consumers that have no node yet, or whose node is gone. They still hold quota.
    """
    occupants = {object_id: consumer.occupant for object_id, consumer in consumers.items()}
    taken = [(occupant.reservation, occupant.owner) for occupant in occupants.values()]
    if node:
        taken += [(extra.reservation, extra.owner) for extra in _extra_hami_usage(node, consumers)]
    held: dict[NamespacedName, list[Reservation]] = defaultdict(list)
    for reservation, owner in taken:
        if owner:
            held[owner].append(reservation)
    if node is None:
        return NodeUsage(held=dict(held))

    free = dict(node.allocatable)
    for reservation, _ in taken:
        for resource, amount in reservation.amounts.items():
            if resource in free:
                free[resource] -= amount
    shared_with_dra = set()
    foreign_claims: dict[NamespacedName, Counter[str]] = defaultdict(Counter)
    for device_id, offer in _unreserved_dra_allocations(node, consumers.values(), foreign_devices):
        amount = offer.per_card * amounts.UNIT
        free[offer.pool] -= amount
        if device_id in foreign_devices:
            foreign_claims[min(foreign_devices[device_id])][offer.pool] += amount
        if offer.selector is None:
            shared_with_dra.add((node.name, offer.resource))
    mounts = Counter(claim for reservation, _ in taken for claim in reservation.volumes)
    return NodeUsage(
        free=free,
        occupants=occupants,
        held=dict(held),
        used_by_priority=_used_by_priority(occupants),
        mounts=mounts,
        foreign_claims=dict(foreign_claims),
        shared_with_dra=frozenset(shared_with_dra),
    )


def _used_by_priority(occupants: Mapping[ObjectId, Occupant]) -> dict[PodPriority | None, Amounts]:
    """Return what all but the permanent occupants use. A claim has the priority of its pipeline's pods."""
    pods = {
        object_id: PodPriority(occupant.priority, occupant.priority_class)
        for object_id, occupant in occupants.items()
        if object_id[0] == "Pod"
    }
    by_owner = {occupants[object_id].owner: priority for object_id, priority in pods.items()}
    used: dict[PodPriority | None, dict[str, int]] = defaultdict(dict)
    for object_id, occupant in occupants.items():
        if not occupant.is_permanent:
            total = used[pods.get(object_id) or by_owner.get(occupant.owner)]
            for resource, amount in occupant.reservation.amounts.items():
                total[resource] = total.get(resource, 0) + amount
    return dict(used)


def _unreserved_dra_allocations(
    node: Node, consumers: Collection[Consumer], foreign_devices: ForeignDevices
) -> Iterator[tuple[devices.DraDeviceId, devices.Offer]]:
    """Yield each allocated DRA device that no reservation counts, with its offer."""
    uncounted: set[devices.DraDeviceId] = set()
    for occupant, _, allocated in consumers:
        # The pool of one of Omnistage's claims is gone if its node has since gained a device plugin.
        if allocated and node.allocatable.keys().isdisjoint(occupant.reservation.amounts):
            uncounted.update(allocated)
    offers_by_pool = {offer.pool: offer for offer in node.devices.counts}
    for device_id, pool in node.devices.pool_by_device.items():
        if device_id in foreign_devices or device_id in uncounted:
            yield device_id, offers_by_pool[pool]


def _extra_hami_usage(node: Node, consumers: Mapping[ObjectId, Consumer]) -> Iterator[hami_usage.PodUsage]:
    """Yield what pods use of HAMi's cards beyond their reservations."""
    for offer in node.devices.counts:
        if offer.card_memory:
            pods = [
                hami_usage.PodUsage(occupant.reservation, occupant.owner, grants)
                for (kind, *_), (occupant, grants, _) in consumers.items()
                if kind == "Pod"
            ]
            yield from hami_usage.extra_reservations(node.name, offer, pods)
