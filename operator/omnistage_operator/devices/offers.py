"""One kind of unit that a pod can ask a node for, and the questions that the planner puts to it."""

from typing import NamedTuple

from omnistage_api.platforms import Platform
from omnistage_operator.devices import product_names, sizes
from omnistage_operator.devices.tables import Sharing

_SHARES: dict[Sharing, str] = {"time-slicing": "time-slice", "mps": "MPS share", "hami": "HAMi share"}


class CardPart(NamedTuple):
    """A fenced piece of a card. Partitions can work together as devices do; slices cannot."""

    name: str
    partition: bool = False


class Offer(NamedTuple):
    """One kind of unit that a node offers. It is equal on like nodes, so a verdict on one holds for all."""

    platform: Platform
    resource: str
    """The extended resource, or for DRA the DeviceClass."""
    pool: str
    """The key under which a node's units of this offer are counted."""
    product: str | None = None
    memory: int | None = None
    """The bytes that one unit may use, as the driver counts them."""
    fp8: bool | None = None
    shared: bool = False
    selector: str | None = None
    """For DRA, the CEL that picks the pool's devices on their node, or "" if all will do."""
    rated: int | None = None
    """The memory in the gigabytes that people would say."""
    card: product_names.CardNames = product_names.CardNames()
    part: CardPart | None = None
    sharing: Sharing | None = None
    counts: tuple[int, ...] = ()
    """How many one pod may take. Empty if any number."""
    memory_resource: str | None = None
    """A resource in the limits that HAMi's scheduler counts, and that is not in a node's allocatable."""
    per_card: int = 1
    """How many such shares one card has."""
    card_memory: int | None = None
    """The bytes of a whole card, where HAMi grants as much of one as a pod asks for."""
    compute: tuple[int, ...] = ()
    """The compute capability. Empty if unknown."""
    bfloat16: bool | None = None
    driver: int | None = None
    """The major version of the node's driver."""
    family: str | None = None
    """The chip family, where an image is built for one."""


def unit_noun(offer: Offer) -> str:
    """What to call several of them."""
    return (
        "shares"
        if offer.shared
        else "cards"
        if not offer.part
        else "partitions"
        if offer.part.partition
        else "slices"
    )


def is_product(offer: Offer, name: str) -> bool:
    """A slice or partition answers to its own name, with or without its card's, never to the card's alone."""
    rest = product_names.without(name, offer.part.name) if offer.part else name
    if rest is None:
        return False
    wanted = product_names.parse(rest)
    return bool(offer.part and not wanted.model) or offer.card.answers_to(wanted)


def has_memory(offer: Offer, wanted: int) -> bool:
    """Whether it is sold as having that much. What will really fit is `offer.memory`."""
    known = max(offer.memory or 0, rated_gigabytes(offer) * sizes.GIB)
    return bool(known) and wanted <= known


def count_mismatch(offer: Offer, count: int) -> str | None:
    """Why one pod cannot take that many, as a clause that follows the node's name."""
    if count <= 1 and not offer.counts:
        return None
    if count > 1 and offer.shared and offer.sharing != "hami":
        return f"offers {_SHARES[offer.sharing or 'time-slicing']}s, which are not separate devices"
    if count > 1 and offer.part and not offer.part.partition:
        return f"offers {offer.part.name} slices, of which a pod can use only one"
    if count and offer.counts and count not in offer.counts:
        *others, last = map(str, offer.counts)
        allowed = f"{', '.join(others)} or {last}" if others else last
        return f"gives a pod {allowed} of its devices, never {count}"
    return None


def describe(offer: Offer) -> str:
    text = offer.product or "unknown product"
    if offer.part:
        text = f"{offer.part.name} {'partition' if offer.part.partition else 'slice'} of {_one(text)}"
    if offer.shared:
        text = f"{_SHARES[offer.sharing or 'time-slicing']} of {_one(text)}"
    said = offer.part is not None and f".{rated_gigabytes(offer)}g" in offer.part.name
    return text if offer.memory is None or said else f"{text}, {rated_gigabytes(offer)} GB"


def container_limits(offer: Offer, count: int) -> dict[str, str]:
    """What a container asks for. A DRA device comes through a claim instead."""
    if offer.selector is not None or not count:
        return {}
    asked = {offer.resource: str(count)}
    if offer.memory_resource and offer.memory:
        # Without this HAMi would give the pod all of the card's memory.
        asked[offer.memory_resource] = str(offer.memory // sizes.MIB)
    return asked


def rated_gigabytes(offer: Offer) -> int:
    """The gigabytes that one unit is sold as having, or 0 if that is unknown."""
    return offer.rated or sizes.gigabytes(offer.memory or 0)


def _one(noun: str) -> str:
    spelt_out = not noun[1:2].islower()
    return f"an {noun}" if noun[0].upper() in ("AEFHILMNORSX8" if spelt_out else "AEIOU") else f"a {noun}"
