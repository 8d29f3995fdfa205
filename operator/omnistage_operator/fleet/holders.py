"""Finds the pipelines and the other workloads that use a node's devices."""

from collections import Counter
from typing import Literal, NamedTuple

from omnistage_operator.capacity import hami_usage
from omnistage_operator.capacity.amounts import UNIT
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.fleet.device_counts import DevicePool


class Holder(NamedTuple):
    """A pipeline, or a pod or a ResourceClaim of another workload. A pipeline is named by its label."""

    kind: Literal["OmniPipeline", "Pod", "ResourceClaim"]
    namespace: str
    name: str


def of_pool(pool: DevicePool, inventory: Inventory) -> dict[Holder, int]:
    """Return how many of the pool's devices each holder has, from the most to the fewest."""
    held: Counter[Holder] = Counter()
    for (_, namespace, name, _), occupant in inventory.occupants.get(pool.node.name, {}).items():
        amount = occupant.reservation.amounts.get(pool.offer.pool)
        if not amount:
            continue
        if occupant.owner:
            held[Holder("OmniPipeline", *occupant.owner)] += amount
        else:
            held[Holder("Pod", namespace, name)] += amount + _extra_shares(pool, occupant.reservation)
    for claim, claimed in inventory.foreign_claims.get(pool.node.name, {}).items():
        if amount := claimed.get(pool.offer.pool):
            held[Holder("ResourceClaim", *claim)] += amount
    return {holder: held[holder] // UNIT for holder in sorted(held, key=lambda key: (-held[key], key))}


def _extra_shares(pool: DevicePool, reservation: Reservation) -> int:
    """Return the shares of HAMi's cards that a pod fills, beyond the one that it requests of each card."""
    if not pool.offer.card_memory:
        return 0
    extra = hami_usage.extra_reservations(
        pool.node.name, pool.offer, [hami_usage.PodUsage(reservation, None)]
    )
    return sum(usage.reservation.amounts.get(pool.offer.pool, 0) for usage in extra)
