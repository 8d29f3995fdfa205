"""How much of a shared card a pod gets, and how many of the node's units that uses up."""

import math
from typing import NamedTuple

from omnistage_operator.devices import sizes
from omnistage_operator.devices.offers import Offer

# The weights' floor leaves nothing for the KV cache, activations, CUDA graphs and the driver's context.
_GRANT_PER_FLOOR = 2
_GRANT_MARGIN = 8 * sizes.GIB


class DeviceNeed(NamedTuple):
    """What is known of a pod's use of its devices."""

    devices: int
    min_memory: int
    """The bytes of each device that the user asked for, or 0."""
    floor: int
    """The bytes of each device that the known weights need. It only rules devices out."""
    predictable: bool
    """Whether the floor is a guide to all the memory that the pod will use."""
    utilization: float


def share_for_pod(offer: Offer, need: DeviceNeed) -> tuple[Offer, int]:
    """Return what one unit becomes for such a pod, and how many of the node's units the pod uses up.

    A time-slice is not fenced, so what its user fills is lost to the card's other users. HAMi grants as much
    as a pod asks for, on as many separate cards.
    """
    if offer.sharing == "time-slicing":
        least = max(need.min_memory, need.floor)
        part = max(need.utilization, least / offer.memory if offer.memory else 0)
        return offer, _whole_shares(part * offer.per_card, offer)
    if not offer.card_memory or not offer.memory:
        return offer, need.devices
    shares = shares_for(offer, _grant(need) or offer.card_memory)
    memory = offer.card_memory if shares == offer.per_card else offer.memory * shares
    return offer._replace(memory=memory, rated=None), shares * need.devices


def shares_for(offer: Offer, memory: int) -> int:
    """Return how many shares of one HAMi card cover that many bytes."""
    return _whole_shares(memory / offer.memory, offer) if offer.memory else offer.per_card


def idle_cards_key(pool: str, per_card: int) -> str:
    """Return the key under which a node's HAMi cards with no pod on them are counted.

    A pod that books `per_card` shares of each of its cards holds this key without knowing the node's split.
    """
    return f"{pool} cards of {per_card} shares"


def _grant(need: DeviceNeed) -> int | None:
    """Return the bytes to ask HAMi for on each card, or None for whole cards."""
    if need.devices > 1:
        return None
    if need.min_memory and need.min_memory >= need.floor:
        return need.min_memory
    return need.floor * _GRANT_PER_FLOOR + _GRANT_MARGIN if need.predictable else None


def _whole_shares(shares: float, offer: Offer) -> int:
    return max(1, min(math.ceil(round(shares, 6)), offer.per_card))
