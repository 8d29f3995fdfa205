"""Decides how much of a shared card a pod gets, and how many of the node's units that uses up."""

import math
from typing import NamedTuple

from omnistage_operator.devices import sizes
from omnistage_operator.devices.offers import Offer

# A HAMi grant is this multiple of the memory for the weights, plus this margin. The weights alone would leave
# nothing for the KV cache, activations, CUDA graphs and the driver's context.
_GRANT_FACTOR = 2
_GRANT_MARGIN = 8 * sizes.GIB


class DeviceNeed(NamedTuple):
    """What is known about the devices and the device memory that a pod needs."""

    devices: int
    min_memory: int
    """The bytes of each device that the user asked for, or 0."""
    weights_memory: int
    """The bytes of each device that the known weights need. This is a lower bound, so it can only rule
    devices out."""
    predictable: bool
    """Whether `weights_memory` is a guide to all the memory that the pod will use."""
    utilization: float
    """The fraction of a device's memory that the pod's engines take."""


def share_for_pod(offer: Offer, need: DeviceNeed) -> tuple[Offer, int]:
    """Return the offer as this pod would get it, and how many of the node's units the pod uses up.

    Time-slices do not isolate memory, so the memory that one pod fills is not available to the card's other
    pods. HAMi grants the memory that a pod requests, with one separate card for each requested unit.
    """
    if offer.sharing == "time-slicing":
        min_bytes = max(need.min_memory, need.weights_memory)
        fraction = max(need.utilization, min_bytes / offer.memory if offer.memory else 0)
        return offer, _whole_shares(fraction * offer.per_card, offer)
    if not offer.card_memory or not offer.memory:
        return offer, need.devices
    shares = shares_for(offer, _hami_grant_bytes(need) or offer.card_memory)
    memory = offer.card_memory if shares == offer.per_card else offer.memory * shares
    return offer._replace(memory=memory, rated=None), shares * need.devices


def shares_for(offer: Offer, memory: int) -> int:
    """Return how many shares of one HAMi card cover that many bytes."""
    return _whole_shares(memory / offer.memory, offer) if offer.memory else offer.per_card


def idle_cards_key(pool: str, per_card: int) -> str:
    """Return the key under which a node's HAMi cards with no pod on them are counted.

    The key includes `per_card`, so a pod's reservation can be read without its node: a pod that reserves all
    the shares of each of its cards has the same key as the node, and any other pod has a different key.
    """
    return f"{pool} cards of {per_card} shares"


def _hami_grant_bytes(need: DeviceNeed) -> int | None:
    """Return the bytes to ask HAMi for on each card, or None for whole cards."""
    if need.devices > 1:
        return None
    if need.min_memory and need.min_memory >= need.weights_memory:
        return need.min_memory
    return need.weights_memory * _GRANT_FACTOR + _GRANT_MARGIN if need.predictable else None


def _whole_shares(shares: float, offer: Offer) -> int:
    return max(1, min(math.ceil(round(shares, 6)), offer.per_card))
