"""Counts the devices that are used, reserved, free and fragmented, by node and by product.

A device is one unit that a pod can request: a card, a slice or a partition of one, or a share.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity.amounts import UNIT
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.devices import Offer
from omnistage_operator.fleet.waiting import QueueEntry


class DeviceCounts(NamedTuple):
    """Devices by state. `total` is the sum of `used`, `reserved`, `free` and `unavailable`."""

    total: int
    used: int
    """Held by a pod or a ResourceClaim."""
    reserved: int
    """Not used, and kept for a waiting pipeline."""
    free: int
    """Neither used nor reserved, on a node that accepts pods."""
    unavailable: int
    """Not used, on a node that is cordoned or not ready."""
    fragmented: int
    """The free cards on nodes where other cards of that product are used or reserved. A pod that needs a
    whole node cannot use them."""


class DevicePool(NamedTuple):
    """The devices of one product on one node."""

    node: Node
    offer: Offer
    counts: DeviceCounts


class Product(NamedTuple):
    """One kind of device, on any node."""

    platform: str
    description: str


def by_node(inventory: Inventory, queue: Iterable[QueueEntry]) -> list[DevicePool]:
    """Return the counts of each product on each node, in the order of the nodes' names."""
    reserved: dict[str, Counter[str]] = defaultdict(Counter)
    for pipeline in queue:
        for reservation in pipeline.reservations:
            reserved[reservation.node].update(reservation.amounts)
    pools = []
    for name, node in inventory.nodes.items():
        for offer in node.devices.counts:
            unused = inventory.free[name][offer.pool] // UNIT
            wanted = reserved[name][offer.pool] // UNIT if name in reserved else 0
            pools.append(DevicePool(node, offer, _count(node, offer, unused, wanted)))
    return pools


def by_product(pools: Iterable[DevicePool]) -> dict[Product, DeviceCounts]:
    """Return the sums of the pools' counts for each product, in the order of the products."""
    by_offer: dict[Offer, list[DeviceCounts]] = defaultdict(list)
    for pool in pools:
        by_offer[pool.offer].append(pool.counts)
    grouped: dict[Product, list[DeviceCounts]] = defaultdict(list)
    for offer, counts in by_offer.items():
        grouped[Product(offer.platform, devices.describe(offer))] += counts
    return {
        product: DeviceCounts(*map(sum, zip(*grouped[product], strict=True))) for product in sorted(grouped)
    }


def _count(node: Node, offer: Offer, unused: int, wanted: int) -> DeviceCounts:
    """`wanted` is what is reserved there, of which pods may still be using some."""
    total = node.devices.counts[offer]
    # Pods can hold more than the node has, after a device has failed.
    unused = max(unused, 0)
    used = total - unused
    if node.cordoned or not node.ready:
        return DeviceCounts(total, used, reserved=0, free=0, unavailable=unused, fragmented=0)
    reserved = min(wanted, unused)
    free = unused - reserved
    is_whole_card = not offer.shared and not offer.part
    fragmented = free if is_whole_card and free < total else 0
    return DeviceCounts(total, used, reserved, free, unavailable=0, fragmented=fragmented)
