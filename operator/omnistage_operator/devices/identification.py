"""Which card a node has, from readings that may be partial, and what one piece of that card holds."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from omnistage_api.platforms import Platform
from omnistage_operator.devices import product_names, sizes
from omnistage_operator.devices.labels import DeviceInfo
from omnistage_operator.devices.offers import CardPart, Offer
from omnistage_operator.devices.tables import KnownProduct, VendorRows

_PROFILE_SIZE = re.compile(r"\.([0-9]{1,4})gb?(?![a-z0-9])")
# ECC and firmware keep up to this much of a card's rated memory. With less, it is not that card's size.
_LEAST_OF_RATED = 0.85

_Value = TypeVar("_Value")


class ProductMatch(NamedTuple):
    """What the readings say a card is."""

    rows: Sequence[KnownProduct] = ()
    """Every product that it may be."""
    name: product_names.ParsedName | None = None
    """What its most trusted source calls it."""
    mixed: bool = False
    unified: bool = False
    """It is, or the mix includes, a device that uses the host's memory."""


def identify(readings: Sequence[DeviceInfo], vendor: VendorRows, among: str | None = None) -> ProductMatch:
    """The first reading that names a card decides, and later ones can only narrow it.

    `among` is the resource in question, on a node that offers several of the vendor's.
    """
    found = ProductMatch()
    for reading in readings:
        kinds = [_look_up(value, reading, vendor) for value in reading.products]
        if among:
            claimed = [kind for kind in kinds if any(each.row.resource == among for each in kind.rows)]
            kinds = claimed or [kind for kind in kinds if not any(each.row.resource for each in kind.rows)]
        if not any(kind.rows or kind.name for kind in kinds):
            continue
        if found.rows or found.name:
            agreed = [each for each in found.rows if any(each in kind.rows for kind in kinds)]
            found = found._replace(rows=agreed or found.rows)
        elif any((kind.rows or kind.name) != (kinds[0].rows or kinds[0].name) for kind in kinds):
            return ProductMatch(mixed=True, unified=any(kind.unified for kind in kinds))
        else:
            found = kinds[0]
    return found


def whole_card_offer(
    platform: Platform,
    resource: str,
    vendor: VendorRows,
    identity: ProductMatch,
    readings: Sequence[DeviceInfo],
) -> Offer:
    """The offer of undivided cards, but with the memory of a piece if that is what the readings give."""
    measured = next((each.memory for each in readings if each.memory and not each.cloud), None)
    sold = next((each.memory for each in readings if each.memory and each.cloud), None)
    said = sizes.gigabytes(measured or sold or 0)
    rows = [each for each in identity.rows if each.size == said] or identity.rows
    memory = measured or min(filter(None, (listed_memory(rows), sold)), default=None)
    size = rated_size(memory, rows)
    titles = [title for each in rows[:1] for title in each.titles if all(title in r.titles for r in rows)]
    compute = next((each.compute for each in readings if each.compute), None)
    compute = compute or _agreed(tuple(each.row.compute or ()) for each in rows) or ()
    fp8 = _agreed(each.row.fp8 for each in rows)
    if fp8 is None and compute and vendor.fp8_from:
        fp8 = list(compute) >= vendor.fp8_from
    name = identity.name
    if name and not titles:
        titles = [name.title]
    card = product_names.CardNames(
        frozenset(product_names.parse(title).model for title in titles),
        frozenset([name.form] if name and name.form else [each.form for each in rows if each.form]),
        frozenset(filter(None, (_agreed(each.size for each in rows) or said, name and name.size))),
    )
    counts = _agreed(tuple(sorted(each.row.counts)) for each in rows) or ()
    product = next(iter(titles), None)
    return Offer(
        platform,
        resource,
        resource,
        product,
        # What is set aside for it is sure to be there, and so stays as its rated size. It may use far more.
        None if identity.unified else memory,
        fp8,
        rated=size,
        card=card,
        counts=counts,
        compute=compute,
        bfloat16=list(compute) >= vendor.bfloat16_from if compute and vendor.bfloat16_from else None,
        driver=next((each.driver for each in readings if each.driver), None),
        family=_agreed(each.row.family for each in rows),
    )


def product_offer(platform: Platform, vendor: VendorRows, row: KnownProduct) -> Offer:
    """The offer of a product's cards, from the table alone."""
    return whole_card_offer(platform, "", vendor, ProductMatch([row]), [])


def part_of(name: str | None, vendor: VendorRows) -> CardPart | None:
    """None for a mode that leaves the card whole."""
    pieces = _pieces(name, vendor) if name else 1
    return CardPart(name.lower(), pieces is not None) if name and pieces != 1 else None


def part_offer(
    offer: Offer, part: CardPart, vendor: VendorRows, identity: ProductMatch, pieces: int | None = None
) -> Offer:
    """The offer of a piece. Its memory as read may be the whole card's, so the piece's size caps it."""
    memory, size = offer.memory, None
    if pieces := pieces or _pieces(part.name, vendor):
        card = listed_memory(identity.rows) or memory
        memory = card and min(card // pieces, memory or card)
    elif found := _PROFILE_SIZE.search(part.name):
        size = int(found[1])
        memory = memory if memory and memory <= size * sizes.GIB else size * sizes.GB
    else:
        memory = None
    return offer._replace(part=part, memory=memory or None, rated=size or rated_size(memory), counts=())


def listed_memory(rows: Sequence[KnownProduct]) -> int | None:
    """Of a model that comes in several sizes, the smallest. Of several models, none."""
    if not _agreed(each.titles[0] for each in rows):
        return None
    return min(each.memory or 0 for each in rows) or None


def rated_size(memory: int | None, rows: Sequence[KnownProduct] = ()) -> int | None:
    if not memory:
        return None
    listed = (each.size for each in rows if each.size)
    near = (size for size in listed if _LEAST_OF_RATED * size <= memory / sizes.GIB <= size)
    return min(near, default=sizes.gigabytes(memory))


def _look_up(value: str, reading: DeviceInfo, vendor: VendorRows) -> ProductMatch:
    if rows := vendor.by_label.get((reading.spelling, value.lower())):
        return _identity(rows)
    if reading.listed or not (name := product_names.parse(value)).model:
        return ProductMatch()
    rows = [each for each in vendor.by_model.get(name.model, ()) if name.size in (None, each.size)]
    same_form = [each for each in rows if each.form == name.form] if name.form else rows
    return _identity(same_form or rows, name)


def _identity(rows: Sequence[KnownProduct], name: product_names.ParsedName | None = None) -> ProductMatch:
    return ProductMatch(rows, name, unified=any(each.row.unified_memory for each in rows))


def _pieces(mode: str, vendor: VendorRows) -> int | None:
    return vendor.partitions.get(mode.lower().partition("_")[0])


def _agreed(values: Iterable[_Value]) -> _Value | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
