"""The offer: one kind of unit that a pod can request from a node, and placement's checks on it.

A unit is a whole card, a part of one (a slice or a partition), or a share of either.
"""

from typing import NamedTuple

from omnistage_api.platforms import Platform
from omnistage_operator.devices import product_names, sizes
from omnistage_operator.devices.tables import Sharing

_SHARE_NOUNS: dict[Sharing, str] = {"time-slicing": "time-slice", "mps": "MPS share", "hami": "HAMi share"}


class CardPart(NamedTuple):
    """An isolated part of a card. A pod can use several partitions, but only one slice."""

    name: str
    partition: bool = False


class Offer(NamedTuple):
    """One kind of unit that a node offers. Nodes with the same devices have equal offers."""

    platform: Platform
    resource: str
    """The extended resource, or for DRA the DeviceClass."""
    pool: str
    """The key under which a node's units of this offer are counted."""
    product: str | None = None
    memory: int | None = None
    """The bytes that one unit may use, as the driver counts them."""
    fp8: bool | None = None
    """None if it is not known whether the device has FP8."""
    shared: bool = False
    selector: str | None = None
    """For DRA, the CEL that selects the pool's devices on their node, or "" for all. None for a plugin."""
    rated: int | None = None
    """The gigabytes of memory that one unit is sold as having."""
    card: product_names.CardNames = product_names.CardNames()
    part: CardPart | None = None
    sharing: Sharing | None = None
    counts: tuple[int, ...] = ()
    """The numbers of units that one pod may take. Empty if it may take any number."""
    memory_resource: str | None = None
    """A resource in the limits that HAMi's scheduler counts, and that is not in a node's allocatable."""
    per_card: int = 1
    """The number of shares of one card."""
    card_memory: int | None = None
    """The bytes of a whole card. Set only under HAMi, which grants as much of a card as a pod requests."""
    compute: tuple[int, ...] = ()
    """The compute capability. Empty if unknown."""
    bfloat16: bool | None = None
    driver: int | None = None
    """The major version of the node's driver."""
    family: str | None = None
    """The chip family, where an image is built for one."""


def unit_noun(offer: Offer) -> str:
    """Return the plural noun for the offer's units."""
    if offer.shared:
        return "shares"
    return f"{_part_noun(offer.part)}s" if offer.part else "cards"


def is_product(offer: Offer, name: str) -> bool:
    """Return whether the offer is the product that a manifest names.

    A slice or a partition matches its own name, with or without its card's, but never the card's name alone.
    """
    card_name = product_names.without_part(name, offer.part.name) if offer.part else name
    if card_name is None:
        return False
    parsed = product_names.parse(card_name)
    if offer.part and not parsed.model:
        return True
    return offer.card.matches(parsed)


def has_memory(offer: Offer, min_bytes: int) -> bool:
    """Return whether a unit's rated size is at least that much. What really fits is `offer.memory`."""
    known = max(offer.memory or 0, rated_gigabytes(offer) * sizes.GIB)
    return bool(known) and min_bytes <= known


def count_mismatch(offer: Offer, count: int) -> str | None:
    """Return why one pod cannot take that many units, as a clause that follows the node's name."""
    if count > 1 and offer.shared and offer.sharing != "hami":
        return f"offers {_share_noun(offer)}s, which are not separate devices"
    if count > 1 and offer.part and not offer.part.partition:
        return f"offers {offer.part.name} slices, of which a pod can use only one"
    if count and offer.counts and count not in offer.counts:
        *others, last = map(str, offer.counts)
        allowed = f"{', '.join(others)} or {last}" if others else last
        return f"gives a pod {allowed} of its devices, never {count}"
    return None


def describe(offer: Offer) -> str:
    """Return one unit in words, such as "H100, 80 GB" or "1g.10gb slice of an A100"."""
    text = offer.product or "unknown product"
    if offer.part:
        text = f"{offer.part.name} {_part_noun(offer.part)} of {_with_article(text)}"
    if offer.shared:
        text = f"{_share_noun(offer)} of {_with_article(text)}"
    name_has_size = offer.part is not None and f".{rated_gigabytes(offer)}g" in offer.part.name
    return text if offer.memory is None or name_has_size else f"{text}, {rated_gigabytes(offer)} GB"


def container_limits(offer: Offer, count: int) -> dict[str, str]:
    """Return the limits that request these units for a container. DRA devices need a claim instead."""
    if offer.selector is not None or not count:
        return {}
    limits = {offer.resource: str(count)}
    if offer.memory_resource and offer.memory:
        # Without this, HAMi would give the pod all of the card's memory.
        limits[offer.memory_resource] = str(offer.memory // sizes.MIB)
    return limits


def rated_gigabytes(offer: Offer) -> int:
    """Return the gigabytes that one unit is sold as having, or 0 if that is unknown."""
    return offer.rated or sizes.gigabytes(offer.memory or 0)


def _part_noun(part: CardPart) -> str:
    return "partition" if part.partition else "slice"


def _share_noun(offer: Offer) -> str:
    return _SHARE_NOUNS[offer.sharing or "time-slicing"]


def _with_article(noun: str) -> str:
    is_read_by_letter = not noun[1:2].islower()
    vowel_sounds = "AEFHILMNORSX8" if is_read_by_letter else "AEIOU"
    return f"an {noun}" if noun[0].upper() in vowel_sounds else f"a {noun}"
