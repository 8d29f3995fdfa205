"""What pods use of a HAMi node's cards, beyond the units that they request.

A request for one unit may fill a card, and a card with any pod on it cannot be granted whole. So each pod is
charged the shares that its memory covers, and the cards that are in use are taken from the idle ones.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity.amounts import UNIT, Amounts
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.devices import HamiGrant, Offer

_MAX_CARDS = 64


class PodUsage(NamedTuple):
    """What one pod or claim holds, and its pipeline if it is a stage's."""

    reservation: Reservation
    owner: NamespacedName | None
    grants: tuple[HamiGrant, ...] = ()
    """The cards that HAMi has given the pod."""


def extra_reservations(node: str, offer: Offer, pods: Sequence[PodUsage]) -> Iterator[PodUsage]:
    """Yield what the node's pods use of a HAMi offer and do not hold already.

    A card that only one pipeline uses is that pipeline's hold, because it is idle once those pods are gone.
    """
    idle = devices.idle_cards_key(offer.pool, offer.per_card)
    requested = 0
    shares: Counter[str] = Counter()
    users: dict[str, set[NamespacedName | None]] = defaultdict(set)
    for index, (reservation, owner, grants) in enumerate(pods):
        if not reservation.amounts.get(offer.pool) or idle in reservation.amounts:
            continue
        for grant in grants:
            users[grant.card].add(owner)
        if owner:
            continue
        requested += reservation.amounts[offer.pool]
        for grant in grants or _requested(reservation.amounts, offer, str(index)):
            shares[grant.card] += devices.shares_for(offer, grant.memory)
            if shares[grant.card] >= offer.per_card:
                users[grant.card].add(None)
    used = sum(min(count, offer.per_card) for count in shares.values()) * UNIT
    yield PodUsage(Reservation(node, {offer.pool: max(used - requested, 0)}), None)
    for owners in users.values():
        yield PodUsage(Reservation(node, {idle: UNIT}), owners.pop() if len(owners) == 1 else None)


def _requested(amounts: Amounts, offer: Offer, pod: str) -> list[HamiGrant]:
    """Return the grants that a pod's limits ask for. With no memory in them, HAMi gives whole cards."""
    percent = amounts.get(f"{offer.memory_resource}-percentage", 100 * UNIT) / UNIT
    memory = amounts.get(offer.memory_resource or "", 0) // UNIT * 2**20
    memory = memory or math.floor((offer.card_memory or 0) * percent / 100)
    # Anyone may write a pod, so its count is not trusted to be small.
    count = min(amounts[offer.pool] // UNIT, _MAX_CARDS)
    return [HamiGrant(f"{pod}/{n}", memory) for n in range(count)]
