"""Reads fields that anyone may have written: what has the wrong shape counts as absent."""

import re

from omnistage_api import Json, quantities


def mapping(value: object, *path: str) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def whole_number(value: object) -> int | None:
    """A number written in digits alone."""
    written = str(value)
    return int(written) if len(written) <= 18 and written.isascii() and written.isdigit() else None


def major_version(version: str) -> int | None:
    """The number before a version's first dot."""
    return whole_number(version.partition(".")[0])


def quantity(value: object) -> int | None:
    if (plain := whole_number(value)) is not None:
        return plain
    try:
        return int(quantities.parse(value))
    except ValueError:
        return None


def printable(value: object) -> str:
    """Short and plain enough for an event or a terminal."""
    written = re.sub(r"[^ -~]", "?", str(value)[:81])
    return written if len(written) <= 80 else f"{written[:77]}..."
