"""Parses Kubernetes quantities, such as `500m` and `16Gi`, into exact numbers."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_PATTERN = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
_MAX_LENGTH = 64
_MEMORY_PATTERN = r"^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][0-9]{1,2}| ?[kKMGTPE]i?B?| ?[kKmMgGtT][iI]?[bB]| ?B)?$"
_MIN_MEMORY = 1 << 20


def parse(quantity: object) -> Decimal:
    """Return the value of a quantity, or raise ValueError."""
    text = str(quantity)
    match = len(text) <= _MAX_LENGTH and re.fullmatch(_PATTERN, text)
    if not match:
        raise ValueError(f"{quantity!r:.60} is not a quantity; write it like 2, 500m or 16Gi")
    number = Decimal(match[1])
    suffix = match[2] or ""
    if suffix in _BINARY:
        return number * (1 << _BINARY[suffix])
    return number.scaleb(_DECIMAL[suffix] if suffix in _DECIMAL else int(suffix[1:]))


def parse_memory(text: object) -> Decimal:
    """Return the bytes of a quantity, or of a common spelling such as `80GB`, `80 GB` or `80GiB`."""
    match = len(str(text)) <= _MAX_LENGTH and re.fullmatch(_MEMORY_PATTERN, str(text))
    if not match:
        raise ValueError(f"{text!r:.60} is not an amount of memory; write it like 80GB or 64Gi")
    unit = (match[2] or "").strip().upper().removesuffix("B").capitalize()
    amount = parse(match[1] + ("k" if unit == "K" else unit))
    if amount < _MIN_MEMORY:
        raise ValueError(f"{text} is only {amount:f} bytes; give it a unit, as in {match[1]}GB")
    return amount


def _checked_memory(text: object) -> str:
    parse_memory(text)
    return str(text)


def _checked(quantity: object) -> str:
    parse(quantity)
    return str(quantity)


# The CRD gives it no type, because int-or-string would reject `cpu: 0.5`, which pods accept.
Quantity = Annotated[
    str,
    BeforeValidator(_checked),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True, "pattern": _PATTERN, "minimum": 0}),
]
Memory = Annotated[
    str,
    BeforeValidator(_checked_memory),
    WithJsonSchema(
        {"x-kubernetes-preserve-unknown-fields": True, "pattern": _MEMORY_PATTERN, "minimum": _MIN_MEMORY}
    ),
]
