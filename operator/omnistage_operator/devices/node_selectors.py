"""Builds node selector terms that describe the devices a pod needs, for a node that may not exist yet.

A cluster autoscaler adds a node from such terms, so they can only use labels.
"""

import math
from collections.abc import Iterable, Sequence

from omnistage_api import Json
from omnistage_api.platforms import VENDORS, Platform
from omnistage_operator.devices import identification, labels, offers, sizes
from omnistage_operator.devices.images import StageImage
from omnistage_operator.devices.offers import Offer
from omnistage_operator.devices.tables import DeviceTable, KnownProduct, LabellerRow, VendorRows


def architectures(platform: Platform, table: DeviceTable) -> tuple[str, ...]:
    """Return the values of `kubernetes.io/arch` that the platform's image runs on."""
    return tuple(table.vendor(platform).architectures or ["amd64"])


def default_resource(platform: Platform, table: DeviceTable) -> str:
    """Return the extended resource to request when no node is chosen. Empty for the CPU platform."""
    standard = VENDORS[platform].resources[0] if platform in VENDORS else ""
    return table.vendor(platform).default_resource or standard


def requirement(key: str, operator: str, values: Sequence[str] = ()) -> Json:
    """Return one requirement of a node selector term."""
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def product_terms(
    platform: Platform, products: Sequence[str], min_memory: int, table: DeviceTable
) -> list[Json]:
    """Return terms that each select nodes with whole devices of those products and at least that memory.

    The terms on the clouds' labels come first, because Karpenter tries terms in order. Raises ValueError if
    no known label can express the choice.
    """
    if not products and not min_memory:
        return []
    vendor = table.vendor(platform)
    suitable = [
        known
        for known in vendor.known
        if _is_suitable(identification.product_offer(platform, vendor, known), products, min_memory)
    ]
    alternatives = []
    for name, labeller in sorted(vendor.labellers.items(), key=lambda item: not item[1].cloud):
        values = vendor.label_values(labeller.spelling or name, suitable)
        alternatives += _product_alternatives(labeller, values, min_memory)
        if not products and not labeller.cloud:
            # This selects products that have no row. Memory is rounded up to whole GiB, so a card with 79.6
            # GiB counts as 80.
            rounds_up_to_minimum = (math.ceil(min_memory / sizes.GIB) - 1) * sizes.GIB + sizes.MIB
            if by_memory := _memory_requirements(labeller, min(min_memory, rounds_up_to_minimum)):
                alternatives.append(by_memory)
    if not alternatives:
        what = " or ".join(products) or "devices"
        size = f" of at least {sizes.format_size(min_memory)}" if min_memory else ""
        raise ValueError(
            f"No known node label picks {platform} {what}{size}; "
            "add the product and its label to the chart's `accelerators`, or use a nodeSelector."
        )
    return [
        {"matchExpressions": [*requirements, *_whole_card_requirements(vendor)]}
        for requirements in alternatives
    ]


def whole_card_terms(platform: Platform, table: DeviceTable) -> list[Json]:
    """Return terms that exclude the nodes whose labels say that their cards are sliced or shared."""
    requirements = _whole_card_requirements(table.vendor(platform))
    return [{"matchExpressions": requirements}] if requirements else []


def family_to_ask_for(
    platform: Platform, image: StageImage, products: Sequence[str], table: DeviceTable
) -> str | None:
    """Return the chip family whose build of the image the pod gets, or None if the image has no such builds.

    It is the family of the earliest product that has a build, or else that of the image's first build.
    """
    vendor = table.vendor(platform)
    built_for = dict(image.builds)
    listed = [identification.product_offer(platform, vendor, known) for known in vendor.known]
    of_products = [offer.family for name in products for offer in listed if offers.is_product(offer, name)]
    return next((family for family in (*of_products, *built_for) if family in built_for), None)


def image_terms(
    platform: Platform,
    image: StageImage,
    products: Sequence[str],
    table: DeviceTable,
    *,
    bfloat16: bool,
    cloud_only: bool,
) -> list[Json]:
    """Return terms that exclude the nodes whose labels rule the image out.

    If the stage asks for `bfloat16` and names no products, they exclude the cards that lack bfloat16 too.
    With `cloud_only`, they name only the labels that an autoscaler knows.
    """
    vendor = table.vendor(platform)
    if family := family_to_ask_for(platform, image, products, table):
        image = image._replace(builds=((family, image.name),))
    needs_bfloat16 = bfloat16 and not products and bool(image.min_compute)

    def is_excluded(known: KnownProduct) -> bool:
        offer = identification.product_offer(platform, vendor, known)
        return bool(image.mismatch(offer)) or (needs_bfloat16 and offer.bfloat16 is False)

    excluded = list(filter(is_excluded, vendor.known))
    old_compute_majors = range(1, image.min_compute[0]) if image.min_compute else ()
    old_drivers = [major for major in vendor.old_drivers if major < image.min_driver]
    requirements = []
    for name, labeller in vendor.labellers.items():
        if cloud_only and not labeller.cloud:
            continue
        requirements += _not_in(labeller.product, vendor.label_values(labeller.spelling or name, excluded))
        requirements += _not_in(labeller.compute_major, old_compute_majors)
        requirements += _not_in(labeller.driver_major, old_drivers)
    return [{"matchExpressions": requirements}] if requirements else []


def _is_suitable(offer: Offer, products: Sequence[str], min_memory: int) -> bool:
    if products and not any(offers.is_product(offer, name) for name in products):
        return False
    return not min_memory or offers.has_memory(offer, min_memory)


def _product_alternatives(labeller: LabellerRow, values: list[str], min_memory: int) -> list[list[Json]]:
    """Return the requirements of each term that selects these values of the labeller's product label."""
    if not values:
        return []
    # A cloud sells fractions of a card under the card's name, and may count its memory in decimal.
    memory = min_memory * sizes.GB // sizes.GIB if labeller.cloud else 0
    if keys := _literal_keys(labeller.product):
        return [[requirement(key, "In", values), *_memory_requirements(labeller, memory)] for key in keys]
    templates = [key for key in labeller.product if labels.VALUE in key]
    return [
        [requirement(template.replace(labels.VALUE, value), "Exists")]
        for template in templates
        for value in values
    ]


def _memory_requirements(labeller: LabellerRow, min_bytes: int) -> list[Json]:
    """Return a requirement for at least that much memory, or none if the labeller's label cannot be used."""
    # Labels in GiB carry a suffix, and Gt takes only integers.
    if not min_bytes or labeller.memory_unit == "Gi":
        return []
    too_small = max(min_bytes // labels.UNITS[labeller.memory_unit or "Mi"] - 1, 0)
    return [requirement(key, "Gt", [str(too_small)]) for key in _literal_keys(labeller.memory[:1])]


def _whole_card_requirements(vendor: VendorRows) -> list[Json]:
    return [
        requirement(key, "NotIn" if values else "DoesNotExist", values)
        for key, values in vendor.divided.items()
    ]


def _not_in(keys: Sequence[str], values: Iterable[object]) -> list[Json]:
    written = list(map(str, values))
    return [requirement(key, "NotIn", written) for key in _literal_keys(keys)] if written else []


def _literal_keys(keys: Sequence[str]) -> list[str]:
    """Return the label keys that have no placeholder, such as `{value}`."""
    return [key for key in keys if "{" not in key]
