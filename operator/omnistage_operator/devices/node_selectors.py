"""What to ask of a node that may not exist yet, when there are only labels to ask with."""

import math
from collections.abc import Iterable, Iterator, Sequence

from omnistage_api import Json
from omnistage_api.platforms import VENDORS, Platform
from omnistage_operator.devices import identification, labels, offers, sizes
from omnistage_operator.devices.images import StageImage
from omnistage_operator.devices.tables import DeviceTable, KnownProduct, LabellerRow, VendorRows


def architectures(platform: Platform, table: DeviceTable) -> tuple[str, ...]:
    """The values of `kubernetes.io/arch` that the platform's image runs on."""
    return tuple(table.vendor(platform).architectures or ["amd64"])


def default_resource(platform: Platform, table: DeviceTable) -> str:
    """Empty for a platform that has no devices."""
    plain = VENDORS[platform].resources[0] if platform in VENDORS else ""
    return table.vendor(platform).default_resource or plain


def product_terms(
    platform: Platform, products: Sequence[str], min_memory: int, table: DeviceTable
) -> list[Json]:
    """Node selector terms, any of which picks a node with whole devices of those products and that size.

    The clouds' come first, since Karpenter tries terms in order. Raises ValueError if no label can say it.
    """
    if not products and not min_memory:
        return []
    vendor = table.vendor(platform)
    wanted = [each for each in vendor.known if _will_do(platform, vendor, each, products, min_memory)]
    terms = []
    for name, labeller in sorted(vendor.labellers.items(), key=lambda item: not item[1].cloud):
        terms += _by_product(labeller, vendor.label_values(labeller.spelling or name, wanted), min_memory)
        if not products and not labeller.cloud:
            # Catches products that have no row. A part of a GiB counts as a whole one, as it does to people.
            least = min(min_memory, (math.ceil(min_memory / sizes.GIB) - 1) * sizes.GIB + sizes.MIB)
            terms += [[bound] for bound in _at_least(labeller, least)]
    if not terms:
        what = " or ".join(products) or "devices"
        size = f" of at least {sizes.format_size(min_memory)}" if min_memory else ""
        raise ValueError(
            f"No known node label picks {platform} {what}{size}; "
            "add the product and its label to the chart's `accelerators`, or use a nodeSelector."
        )
    return [{"matchExpressions": [*rules, *_undivided(vendor)]} for rules in terms]


def whole_card_terms(platform: Platform, table: DeviceTable) -> list[Json]:
    """Terms that keep a pod off nodes whose labels say that their cards are sliced or shared."""
    rules = _undivided(table.vendor(platform))
    return [{"matchExpressions": rules}] if rules else []


def _will_do(
    platform: Platform, vendor: VendorRows, row: KnownProduct, products: Sequence[str], min_memory: int
) -> bool:
    offer = identification.product_offer(platform, vendor, row)
    named = not products or any(offers.is_product(offer, name) for name in products)
    return named and (not min_memory or offers.has_memory(offer, min_memory))


def _by_product(labeller: LabellerRow, values: list[str], min_memory: int) -> list[list[Json]]:
    if not values:
        return []
    # A cloud sells fractions of a card under the card's name, and may count its memory in decimal.
    least = min_memory * sizes.GB // sizes.GIB if labeller.cloud else 0
    plain = [key for key in labeller.product if "{" not in key]
    if plain:
        return [[requirement(key, "In", values), *_at_least(labeller, least)] for key in plain]
    keys = (key for key in labeller.product if labels.VALUE in key)
    return [[requirement(key.replace(labels.VALUE, value), "Exists")] for key in keys for value in values]


def _at_least(labeller: LabellerRow, bytes_: int) -> Iterator[Json]:
    # Labels in GiB carry a suffix, and Gt takes only integers.
    if bytes_ and labeller.memory_unit != "Gi":
        below = bytes_ // labels.UNITS[labeller.memory_unit or "Mi"] - 1
        yield from (
            requirement(key, "Gt", [str(max(below, 0))]) for key in labeller.memory[:1] if "{" not in key
        )


def _undivided(vendor: VendorRows) -> list[Json]:
    return [
        requirement(key, "NotIn" if values else "DoesNotExist", values)
        for key, values in vendor.divided.items()
    ]


def requirement(key: str, operator: str, values: Sequence[str] = ()) -> Json:
    """Return one requirement of a node selector term."""
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def family_to_ask_for(
    platform: Platform, image: StageImage, products: Sequence[str], table: DeviceTable
) -> str | None:
    """Return the one chip family that the pod gets a build for: that of its earliest product, if any."""
    vendor, families = table.vendor(platform), dict(image.builds)
    listed = [identification.product_offer(platform, vendor, row) for row in vendor.known]
    named = (offer.family for name in products for offer in listed if offers.is_product(offer, name))
    return next((family for family in (*named, *families) if family in families), None)


def image_terms(
    platform: Platform,
    image: StageImage,
    products: Sequence[str],
    table: DeviceTable,
    *,
    bfloat16: bool,
    cloud_only: bool,
) -> list[Json]:
    """Return node selector terms that exclude the nodes whose labels rule the image out.

    If the stage asks for `bfloat16` and names no products, they exclude the cards that lack it too. With
    `cloud_only`, they name only the labels that an autoscaler knows.
    """
    vendor = table.vendor(platform)
    if family := family_to_ask_for(platform, image, products, table):
        image = image._replace(builds=((family, image.name),))
    needs_bfloat16 = bfloat16 and not products and bool(image.min_compute)

    def is_excluded(row: KnownProduct) -> bool:
        offer = identification.product_offer(platform, vendor, row)
        return bool(image.mismatch(offer)) or (needs_bfloat16 and offer.bfloat16 is False)

    excluded = list(filter(is_excluded, vendor.known))
    old_majors = range(1, image.min_compute[0]) if image.min_compute else ()
    old_drivers = [major for major in vendor.old_drivers if major < image.min_driver]
    rules = []
    for name, labeller in vendor.labellers.items():
        if cloud_only and not labeller.cloud:
            continue
        rules += _not_in(labeller.product, vendor.label_values(labeller.spelling or name, excluded))
        rules += _not_in(labeller.compute_major, old_majors)
        rules += _not_in(labeller.driver_major, old_drivers)
    return [{"matchExpressions": rules}] if rules else []


def _not_in(keys: Sequence[str], values: Iterable[object]) -> list[Json]:
    written = list(map(str, values))
    plain = [key for key in keys if "{" not in key]
    return [requirement(key, "NotIn", written) for key in plain] if written else []
