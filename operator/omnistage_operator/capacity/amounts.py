"""What a pod asks for, counted as the scheduler counts it, in thousandths of a unit."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from omnistage_api import Json, quantities

Amounts: TypeAlias = Mapping[str, int]

UNIT = 1000
STANDARD = ("cpu", "memory", "ephemeral-storage")
"""Unlike an extended resource, these can be used without a limit."""

# A manifest may not say this, but the API server lets anyone's pod or quota say it.
_EXTREME = re.compile(r"[0-9.]+[eE][+-]?[0-9]{3,}")


def parse(given: Json | None) -> Counter[str]:
    return Counter({name: _thousandths(str(value)) for name, value in (given or {}).items()})


def pod_total(spec: Json, side: str = "requests") -> Counter[str]:
    """The most that a pod needs at any one time. Sidecars run beside every container after them."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or []:
        peak |= running + _of(container, side)
        if container.get("restartPolicy") == "Always":
            running += _of(container, side)
    for container in spec.get("containers") or []:
        running += _of(container, side)
    return (peak | running | _of(spec, side)) + parse(spec.get("overhead")) + Counter(pods=UNIT)


def first_shortage(wanted: Amounts, free: Amounts) -> str | None:
    """The first resource of which too little is free."""
    for name, amount in wanted.items():
        if amount > free.get(name, 0) and amount:
            return name
    return None


def format_rounded(name: str, amount: int) -> str:
    in_bytes = name.endswith(("memory", "ephemeral-storage")) or "hugepages-" in name
    return f"{amount / UNIT / 2**30:.4g}Gi" if in_bytes else f"{amount / UNIT:g}"


def format_exact(name: str, amount: int) -> str:
    """Return the exact amount of a standard resource as a Kubernetes quantity, in its largest whole unit."""
    binary = () if name == "cpu" else (("Gi", UNIT << 30), ("Mi", UNIT << 20), ("Ki", UNIT << 10))
    units = (*binary, ("", UNIT), ("m", 1))
    return next(f"{amount // size}{suffix}" for suffix, size in units if amount % size == 0)


def _of(holder: Json, side: str) -> Counter[str]:
    resources = holder.get("resources") or {}
    return parse((resources.get("limits") or {}) | (resources.get(side) or {}))


@functools.lru_cache(4096)
def _thousandths(quantity: str) -> int:
    if _EXTREME.fullmatch(quantity):
        return math.ceil(min(float(quantity), 2**63) * UNIT)
    return math.ceil(quantities.parse(quantity) * UNIT)
