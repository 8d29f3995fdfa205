"""Kubernetes quantities, such as `500m` and `16Gi`, as exact numbers."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_PATTERN = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
_MAX_LENGTH = 64


def parse(quantity: object) -> Decimal:
    text = str(quantity)
    match = len(text) <= _MAX_LENGTH and re.fullmatch(_PATTERN, text)
    if not match:
        raise ValueError(f"{quantity!r:.60} is not a quantity; write it like 2, 500m or 16Gi")
    number, suffix = Decimal(match[1]), match[2] or ""
    if suffix in _BINARY:
        return number * (1 << _BINARY[suffix])
    return number.scaleb(_DECIMAL[suffix] if suffix in _DECIMAL else int(suffix[1:]))


def _checked(quantity: object) -> str:
    parse(quantity)
    return str(quantity)


# Left untyped in the CRD: int-or-string would refuse `cpu: 0.5`, which pods accept.
Quantity = Annotated[
    str,
    BeforeValidator(_checked),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True, "pattern": _PATTERN, "minimum": 0}),
]
