"""Reads HAMi's annotations: the cards of a node, and what each pod has been granted of them.

HAMi offers shares under a vendor's ordinary resource name, so only the node's annotation shows that the
units are not whole cards.
"""

import json
import re
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.devices import lenient, sizes

# Older versions of HAMi write a card as these fields with commas between, in place of JSON.
_OLDER_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health")
_GRANTS_ANNOTATION = re.compile(r"hami\.io/.+-devices-allocated")
# A card's id, its vendor, MiB and cores. A colon ends each card, and a semicolon each container.
_GRANT = re.compile(r"(?<![^:;])([^,:;]+),[^,:;]*,([0-9]{1,9}),[0-9]+")
_MAX_GRANTS_LENGTH = 16_384


class HamiGrant(NamedTuple):
    """The bytes of one card that HAMi has given a pod."""

    card: str
    memory: int


class HamiCard(NamedTuple):
    """A card as HAMi's node annotation lists it."""

    shares: int
    memory: int
    product: str


def healthy_cards(annotation: object) -> list[HamiCard] | None:
    """Return the healthy cards in a node's annotation, or None if it cannot be read."""
    entries = _card_entries(str(annotation).strip())
    if not entries:
        return None
    # The JSON form leaves out `health` where it is false, and some writers leave it out altogether.
    default_health = not any("health" in entry for entry in entries)
    cards = []
    for entry in entries:
        shares = lenient.whole_number(entry.get("count"))
        mebibytes = lenient.whole_number(entry.get("devmem"))
        if not shares or not mebibytes or not shares <= mebibytes <= sizes.MAX_DEVICE_MEMORY // sizes.MIB:
            return None
        if entry.get("health", default_health) in (True, "true"):
            product = lenient.printable(lenient.text(entry.get("type")))
            cards.append(HamiCard(shares, mebibytes * sizes.MIB, product))
    return cards


def read_grants(annotations: Json) -> tuple[HamiGrant, ...]:
    """Return the grants that HAMi's scheduler recorded on a pod. A grant that cannot be read is left out."""
    grants = []
    for key, value in annotations.items():
        if _GRANTS_ANNOTATION.fullmatch(str(key)):
            for card, mebibytes in _GRANT.findall(str(value)[:_MAX_GRANTS_LENGTH]):
                grants.append(HamiGrant(card, int(mebibytes) * sizes.MIB))
    return tuple(grants)


def _card_entries(annotation: str) -> list[Json]:
    if not annotation.startswith("["):
        cards = filter(None, annotation.split(":"))
        return [dict(zip(_OLDER_FIELDS, card.split(","), strict=False)) for card in cards]
    try:
        return lenient.mappings(json.loads(annotation))
    except (ValueError, RecursionError):
        return []
