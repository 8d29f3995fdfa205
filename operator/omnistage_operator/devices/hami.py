"""HAMi offers shares under a vendor's ordinary resource name. Only a node annotation gives them away."""

import json
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.devices import bodies, sizes

_OLDER_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health")


class Card(NamedTuple):
    shares: int
    memory: int
    product: str


def healthy_cards(annotation: object) -> list[Card] | None:
    """None if the annotation cannot be read."""
    entries = _entries(str(annotation).strip())
    # The JSON form leaves out `health` where it is false, and some writers leave it out altogether.
    presumed = not any("health" in entry for entry in entries)
    cards = []
    for entry in entries:
        shares, mebibytes = bodies.whole(entry.get("count")), bodies.whole(entry.get("devmem"))
        if not shares or not mebibytes or not shares <= mebibytes <= sizes.LARGEST // sizes.MIB:
            return None
        if entry.get("health", presumed) in (True, "true"):
            cards.append(Card(shares, mebibytes * sizes.MIB, bodies.shown(bodies.text(entry.get("type")))))
    return cards if entries else None


def _entries(annotation: str) -> list[Json]:
    if not annotation.startswith("["):
        cards = filter(None, annotation.split(":"))
        return [dict(zip(_OLDER_FIELDS, card.split(","), strict=False)) for card in cards]
    try:
        return bodies.mappings(json.loads(annotation))
    except (ValueError, RecursionError):
        return []
