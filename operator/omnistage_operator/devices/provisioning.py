"""What to ask of a node that may not exist yet, when there are only labels to ask with."""

import math
from collections.abc import Iterator, Sequence

from omnistage_api import Json
from omnistage_api.platforms import VENDORS, Platform
from omnistage_operator.devices import cards, labels, offers, sizes
from omnistage_operator.devices.tables import Known, Labeller, Table, Vendor


def architectures(platform: Platform, table: Table) -> tuple[str, ...]:
    """The values of `kubernetes.io/arch` that the platform's image runs on."""
    return tuple(table.vendor(platform).architectures or ["amd64"])


def default_resource(platform: Platform, table: Table) -> str:
    """Empty for a platform that has no devices."""
    plain = VENDORS[platform].resources[0] if platform in VENDORS else ""
    return table.vendor(platform).default_resource or plain


def wanted_terms(platform: Platform, products: Sequence[str], min_memory: int, table: Table) -> list[Json]:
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
        size = f" of at least {sizes.size(min_memory)}" if min_memory else ""
        raise ValueError(
            f"No known node label picks {platform} {what}{size}; "
            "add the product and its label to the chart's `accelerators`, or use a nodeSelector."
        )
    return [{"matchExpressions": [*rules, *_undivided(vendor)]} for rules in terms]


def undivided(platform: Platform, table: Table) -> list[Json]:
    """Terms that keep a pod off nodes whose labels say that their cards are sliced or shared."""
    rules = _undivided(table.vendor(platform))
    return [{"matchExpressions": rules}] if rules else []


def _will_do(
    platform: Platform, vendor: Vendor, row: Known, products: Sequence[str], min_memory: int
) -> bool:
    offer = cards.of_row(platform, vendor, row)
    named = not products or any(offers.is_product(offer, name) for name in products)
    return named and (not min_memory or offers.has_memory(offer, min_memory))


def _by_product(labeller: Labeller, values: list[str], min_memory: int) -> list[list[Json]]:
    if not values:
        return []
    # A cloud sells fractions of a card under the card's name, and may count its memory in decimal.
    least = min_memory * sizes.GB // sizes.GIB if labeller.cloud else 0
    plain = [key for key in labeller.product if "{" not in key]
    if plain:
        return [[rule(key, "In", values), *_at_least(labeller, least)] for key in plain]
    keys = (key for key in labeller.product if labels.VALUE in key)
    return [[rule(key.replace(labels.VALUE, value), "Exists")] for key in keys for value in values]


def _at_least(labeller: Labeller, bytes_: int) -> Iterator[Json]:
    # Labels in GiB carry a suffix, and Gt takes only integers.
    if bytes_ and labeller.memory_unit != "Gi":
        below = bytes_ // labels.UNITS[labeller.memory_unit or "Mi"] - 1
        yield from (rule(key, "Gt", [str(max(below, 0))]) for key in labeller.memory[:1] if "{" not in key)


def _undivided(vendor: Vendor) -> list[Json]:
    return [
        rule(key, "NotIn" if values else "DoesNotExist", values) for key, values in vendor.divided.items()
    ]


def rule(key: str, operator: str, values: Sequence[str] = ()) -> Json:
    """Return one requirement of a node selector term."""
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
