"""HAMi offers shares under a vendor's ordinary resource name. Only a node annotation gives them away."""

import json
import re
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.devices import lenient, sizes

_OLDER_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health")
_ALLOCATED = re.compile(r"hami\.io/.+-devices-allocated")
# A card's id, its vendor, MiB and cores. A colon ends each card, and a semicolon each container.
_GRANT = re.compile(r"(?<![^:;])([^,:;]+),[^,:;]*,([0-9]{1,9}),[0-9]+")
_MAX_RECORD = 16_384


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
    """None if the annotation cannot be read."""
    entries = _entries(str(annotation).strip())
    # The JSON form leaves out `health` where it is false, and some writers leave it out altogether.
    presumed = not any("health" in entry for entry in entries)
    cards = []
    for entry in entries:
        shares, mebibytes = (
            lenient.whole_number(entry.get("count")),
            lenient.whole_number(entry.get("devmem")),
        )
        if not shares or not mebibytes or not shares <= mebibytes <= sizes.LARGEST // sizes.MIB:
            return None
        if entry.get("health", presumed) in (True, "true"):
            cards.append(
                HamiCard(shares, mebibytes * sizes.MIB, lenient.printable(lenient.text(entry.get("type"))))
            )
    return cards if entries else None


def read_grants(annotations: Json) -> tuple[HamiGrant, ...]:
    """Return what HAMi's scheduler recorded on a pod. An entry that cannot be read is left out."""
    records = (str(value) for key, value in annotations.items() if _ALLOCATED.fullmatch(str(key)))
    found = (entry for record in records for entry in _GRANT.findall(record[:_MAX_RECORD]))
    return tuple(HamiGrant(card, int(mebibytes) * sizes.MIB) for card, mebibytes in found)


def _entries(annotation: str) -> list[Json]:
    if not annotation.startswith("["):
        cards = filter(None, annotation.split(":"))
        return [dict(zip(_OLDER_FIELDS, card.split(","), strict=False)) for card in cards]
    try:
        return lenient.mappings(json.loads(annotation))
    except (ValueError, RecursionError):
        return []
