"""Counts what pods use of a HAMi node's cards, beyond the units that they request.

A pod that requests one unit may fill a whole card. So each pod is charged as many shares as its memory takes.
A card that has any pod on it cannot be granted whole, so each such card is subtracted from the number of idle
cards.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity.amounts import UNIT, Amounts
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.devices import HamiGrant, Offer

# Anyone may create a pod, so the number of cards that one requests is not trusted to be small.
_MAX_CARDS = 64


class PodUsage(NamedTuple):
    """The reservation of one pod, with its owner."""

    reservation: Reservation
    owner: NamespacedName | None
    """The pipeline, for a stage pod."""
    grants: tuple[HamiGrant, ...] = ()
    """The cards that HAMi has given the pod."""


def extra_reservations(node: str, offer: Offer, pods: Sequence[PodUsage]) -> Iterator[PodUsage]:
    """Yield what the node's pods use of a HAMi offer, beyond their own reservations.

    A card that only one pipeline uses is reserved for that pipeline, because the card becomes idle when that
    pipeline's pods are gone.
    """
    idle_cards = devices.idle_cards_key(offer.pool, offer.per_card)
    # `requested` and `shares_by_card` count only pods that are not stage pods. The reservation of a stage pod
    # already has its true number of shares.
    requested = 0
    shares_by_card: Counter[str] = Counter()
    owners_by_card: dict[str, set[NamespacedName | None]] = defaultdict(set)
    for index, (reservation, owner, grants) in enumerate(pods):
        reserves_whole_cards = idle_cards in reservation.amounts
        if not reservation.amounts.get(offer.pool) or reserves_whole_cards:
            continue
        for grant in grants:
            owners_by_card[grant.card].add(owner)
        if owner:
            continue
        requested += reservation.amounts[offer.pool]
        for grant in grants or _requested_grants(reservation.amounts, offer, pod_id=str(index)):
            shares_by_card[grant.card] += devices.shares_for(offer, grant.memory)
            if shares_by_card[grant.card] >= offer.per_card:
                owners_by_card[grant.card].add(None)
    used = sum(min(shares, offer.per_card) for shares in shares_by_card.values()) * UNIT
    yield PodUsage(Reservation(node, {offer.pool: max(used - requested, 0)}), None)
    for owners in owners_by_card.values():
        sole_owner = owners.pop() if len(owners) == 1 else None
        yield PodUsage(Reservation(node, {idle_cards: UNIT}), sole_owner)


def _requested_grants(requests: Amounts, offer: Offer, pod_id: str) -> list[HamiGrant]:
    """Return the grants that a pod's limits ask for. If they name no memory, HAMi gives whole cards."""
    memory = requests.get(offer.memory_resource or "", 0) // UNIT * 2**20
    if not memory:
        percent = requests.get(f"{offer.memory_resource}-percentage", 100 * UNIT) / UNIT
        memory = math.floor((offer.card_memory or 0) * percent / 100)
    cards = min(requests[offer.pool] // UNIT, _MAX_CARDS)
    return [HamiGrant(f"{pod_id}/{number}", memory) for number in range(cards)]
