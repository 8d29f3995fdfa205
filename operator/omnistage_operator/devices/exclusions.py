"""Keeps a pod that has no node yet off the devices that its image cannot run on.

Every rule is a NotIn, which a node without the label meets: like placement, it rules out no node that says
nothing. An autoscaler knows only its cloud's labels, so the rules name products as well as versions.
"""

from collections.abc import Iterable, Sequence

from omnistage_api import Json
from omnistage_api.platforms import Platform
from omnistage_operator.devices import cards, offers
from omnistage_operator.devices.images import Image
from omnistage_operator.devices.provisioning import rule
from omnistage_operator.devices.tables import Known, Table


def family_to_ask_for(platform: Platform, image: Image, products: Sequence[str], table: Table) -> str | None:
    """Return the one chip family that the pod gets a build for: that of its earliest product, if any."""
    vendor, families = table.vendor(platform), dict(image.builds)
    listed = [cards.of_row(platform, vendor, row) for row in vendor.known]
    named = (offer.family for name in products for offer in listed if offers.is_product(offer, name))
    return next((family for family in (*named, *families) if family in families), None)


def image_terms(
    platform: Platform,
    image: Image,
    products: Sequence[str],
    table: Table,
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

    def is_excluded(row: Known) -> bool:
        offer = cards.of_row(platform, vendor, row)
        return bool(image.obstacle(offer)) or (needs_bfloat16 and offer.bfloat16 is False)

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
    return [rule(key, "NotIn", written) for key in plain] if written else []
