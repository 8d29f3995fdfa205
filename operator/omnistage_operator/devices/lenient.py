"""Lenient readers for fields that anyone may have written. A value of the wrong shape counts as absent."""

import re

from omnistage_api import Json, quantities

_MAX_DIGITS = 18
_MAX_PRINTED = 80


def mapping(value: object, *path: str) -> Json:
    """Return the mapping that these keys lead to, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    """Return the items of a list that are mappings."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def whole_number(value: object) -> int | None:
    """Return the number, if it is written with digits only."""
    written = str(value)
    return int(written) if len(written) <= _MAX_DIGITS and written.isascii() and written.isdigit() else None


def major_version(version: str) -> int | None:
    """Return the number before a version's first dot."""
    return whole_number(version.partition(".")[0])


def quantity(value: object) -> int | None:
    """Return a Kubernetes quantity as an integer, or None if the value is not one."""
    if (plain := whole_number(value)) is not None:
        return plain
    try:
        return int(quantities.parse(value))
    except ValueError:
        return None


def printable(value: object) -> str:
    """Return the value as short ASCII text, which is safe in an event or a terminal."""
    written = re.sub(r"[^ -~]", "?", str(value)[: _MAX_PRINTED + 1])
    return written if len(written) <= _MAX_PRINTED else f"{written[: _MAX_PRINTED - 3]}..."
