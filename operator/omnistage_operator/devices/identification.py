"""Identifies a node's product from readings that may be partial, and builds the offer of a card or a part."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from omnistage_api.platforms import Platform
from omnistage_operator.devices import product_names, sizes
from omnistage_operator.devices.labels import DeviceInfo
from omnistage_operator.devices.offers import CardPart, Offer
from omnistage_operator.devices.tables import KnownProduct, VendorRows

# The gigabytes in the name of a slice, such as 1g.10gb.
_PROFILE_SIZE = re.compile(r"\.([0-9]{1,4})gb?(?![a-z0-9])")
# ECC and firmware leave at least this much of a card's rated memory. A card that reports less does not have
# that rated size.
_MIN_FRACTION_OF_RATED = 0.85

_Value = TypeVar("_Value")


class ProductMatch(NamedTuple):
    """What the readings say that a card is."""

    rows: Sequence[KnownProduct] = ()
    """Every product in the table that the card may be."""
    name: product_names.ParsedName | None = None
    """The card's name in the most trusted reading."""
    mixed: bool = False
    """Whether the node has several products behind one resource."""
    unified: bool = False
    """Whether the card, or one of the node's mixed cards, uses the host's memory."""

    @property
    def product(self) -> Sequence[KnownProduct] | product_names.ParsedName | None:
        """A value that is equal for matches of the same product, or None if nothing was identified."""
        return self.rows or self.name


def identify(readings: Sequence[DeviceInfo], vendor: VendorRows, resource: str | None = None) -> ProductMatch:
    """Return the product.

    The first reading that names a product decides. Later readings can only narrow down its rows.

    `resource` says whose product is wanted, on a node that offers several of the vendor's resources.
    """
    result = ProductMatch()
    for reading in readings:
        matches = [_look_up(value, reading, vendor) for value in reading.products]
        if resource:
            matches = _behind_resource(matches, resource)
        if not any(match.product for match in matches):
            continue
        if result.product:
            confirmed = [row for row in result.rows if any(row in match.rows for match in matches)]
            result = result._replace(rows=confirmed or result.rows)
        elif any(match.product != matches[0].product for match in matches):
            return ProductMatch(mixed=True, unified=any(match.unified for match in matches))
        else:
            result = matches[0]
    return result


def whole_card_offer(
    platform: Platform,
    resource: str,
    vendor: VendorRows,
    match: ProductMatch,
    readings: Sequence[DeviceInfo],
) -> Offer:
    """Return the offer of undivided cards.

    If the readings give the memory of a part of a card, the offer has that memory.
    """
    measured_memory = _first(reading.memory for reading in readings if not reading.cloud)
    cloud_memory = _first(reading.memory for reading in readings if reading.cloud)
    reported_size = sizes.gigabytes(measured_memory or cloud_memory or 0)
    rows = [known for known in match.rows if known.size == reported_size] or match.rows
    memory = measured_memory or min(filter(None, (listed_memory(rows), cloud_memory)), default=None)

    compute = _first(reading.compute for reading in readings)
    compute = compute or _common(tuple(known.row.compute or ()) for known in rows) or ()
    fp8 = _common(known.row.fp8 for known in rows)
    if fp8 is None:
        fp8 = _is_at_least(compute, vendor.fp8_from)

    titles = _common_titles(rows)
    if match.name and not titles:
        titles = [match.name.title]
    return Offer(
        platform=platform,
        resource=resource,
        pool=resource,
        product=next(iter(titles), None),
        # A device with unified memory may use far more than is set aside for it. So its `memory` is unknown.
        # The amount that is set aside is always available, so it is used as the rated size.
        memory=None if match.unified else memory,
        rated=rated_size(memory, rows),
        fp8=fp8,
        bfloat16=_is_at_least(compute, vendor.bfloat16_from),
        card=_card_names(titles, rows, match.name, reported_size),
        counts=_common(tuple(sorted(known.row.counts)) for known in rows) or (),
        compute=compute,
        driver=_first(reading.driver for reading in readings),
        family=_common(known.row.family for known in rows),
    )


def product_offer(platform: Platform, vendor: VendorRows, row: KnownProduct) -> Offer:
    """Return the offer of a product's cards, from the table alone."""
    return whole_card_offer(platform, "", vendor, ProductMatch([row]), [])


def parse_part(name: str | None, vendor: VendorRows) -> CardPart | None:
    """Return the slice or partition of this name, or None for a partition mode that leaves the card whole."""
    if not name:
        return None
    partitions = _partitions_per_card(name, vendor)
    if partitions == 1:
        return None
    return CardPart(name.lower(), partition=partitions is not None)


def part_offer(
    offer: Offer, part: CardPart, vendor: VendorRows, match: ProductMatch, partitions: int | None = None
) -> Offer:
    """Return the offer of a part, from that of its card. `partitions` overrides the table's number per card.

    The memory that was read may be the whole card's, so the size of the part caps it.
    """
    partitions = partitions or _partitions_per_card(part.name, vendor)
    memory = None
    size = None
    if partitions:
        if card_memory := listed_memory(match.rows) or offer.memory:
            memory = min(card_memory // partitions, offer.memory or card_memory)
    elif profile := _PROFILE_SIZE.search(part.name):
        size = int(profile[1])
        memory = offer.memory if offer.memory and offer.memory <= size * sizes.GIB else size * sizes.GB
    return offer._replace(part=part, memory=memory or None, rated=size or rated_size(memory), counts=())


def listed_memory(rows: Sequence[KnownProduct]) -> int | None:
    """Return the table's memory for one model, in its smallest size. Rows of several models give None."""
    if not _common(known.titles[0] for known in rows):
        return None
    return min(known.memory or 0 for known in rows) or None


def rated_size(memory: int | None, rows: Sequence[KnownProduct] = ()) -> int | None:
    """Return the gigabytes that a device with so many bytes is sold as, preferring a size in `rows`."""
    if not memory:
        return None
    listed = (known.size for known in rows if known.size)
    close = (size for size in listed if _MIN_FRACTION_OF_RATED * size <= memory / sizes.GIB <= size)
    return min(close, default=sizes.gigabytes(memory))


def _look_up(value: str, reading: DeviceInfo, vendor: VendorRows) -> ProductMatch:
    """Return what one product label means: first by its exact value, and then by the model in it."""
    if rows := vendor.by_label.get((reading.spelling, value.lower())):
        return _match_of(rows)
    if reading.listed:
        return ProductMatch()
    name = product_names.parse(value)
    if not name.model:
        return ProductMatch()
    rows = [known for known in vendor.by_model.get(name.model, ()) if name.size in (None, known.size)]
    same_form = [known for known in rows if name.form and known.form == name.form]
    return _match_of(same_form or rows, name)


def _match_of(rows: Sequence[KnownProduct], name: product_names.ParsedName | None = None) -> ProductMatch:
    return ProductMatch(rows, name, unified=any(known.row.unified_memory for known in rows))


def _behind_resource(matches: list[ProductMatch], resource: str) -> list[ProductMatch]:
    """Return the matches that the table assigns to the resource, or else those that it assigns to none."""
    assigned = [match for match in matches if any(known.row.resource == resource for known in match.rows)]
    return assigned or [match for match in matches if not any(known.row.resource for known in match.rows)]


def _common_titles(rows: Sequence[KnownProduct]) -> list[str]:
    if not rows:
        return []
    return [title for title in rows[0].titles if all(title in known.titles for known in rows)]


def _card_names(
    titles: Sequence[str],
    rows: Sequence[KnownProduct],
    name: product_names.ParsedName | None,
    reported_size: int,
) -> product_names.CardNames:
    forms = [name.form] if name and name.form else [known.form for known in rows if known.form]
    listed_size = _common(known.size for known in rows)
    size_in_name = name.size if name else None
    return product_names.CardNames(
        models=frozenset(product_names.parse(title).model for title in titles),
        forms=frozenset(forms),
        sizes=frozenset(filter(None, (listed_size or reported_size, size_in_name))),
    )


def _partitions_per_card(mode: str, vendor: VendorRows) -> int | None:
    """Return the number for a partition mode such as `cpx_nps4`, or None if the name is not such a mode."""
    return vendor.partitions.get(mode.lower().partition("_")[0])


def _is_at_least(compute: tuple[int, ...], minimum: list[int] | None) -> bool | None:
    """Compare two compute capabilities. Return None if either is unknown."""
    return list(compute) >= minimum if compute and minimum else None


def _first(values: Iterable[_Value | None]) -> _Value | None:
    """Return the first value that is set."""
    return next(filter(None, values), None)


def _common(values: Iterable[_Value]) -> _Value | None:
    """Return the value if all are the same, or else None."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
