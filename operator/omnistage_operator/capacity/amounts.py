"""Resource amounts: parses, adds and formats them as kube-scheduler does, in thousandths of a unit."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from omnistage_api import Json, quantities

Amounts: TypeAlias = Mapping[str, int]
"""Thousandths of a unit, by resource name."""

UNIT = 1000
"""The amount that stands for one CPU, one byte or one device."""
STANDARD = ("cpu", "memory", "ephemeral-storage")
"""The resources that a container can use without a limit, unlike an extended resource."""

# A manifest may not have such an exponent, but the API server accepts one in any other pod or quota.
_HUGE_EXPONENT = re.compile(r"[0-9.]+[eE][+-]?[0-9]{3,}")


def parse(resource_list: Json | None) -> Counter[str]:
    """Return the amounts of a Kubernetes resource list, such as a container's `requests`."""
    return Counter({name: _thousandths(str(value)) for name, value in (resource_list or {}).items()})


def pod_total(spec: Json, side: str = "requests") -> Counter[str]:
    """Return the most that a pod needs at any one time. `side` is `requests` or `limits`.

    Init containers run one at a time, and a sidecar keeps running beside every container after it.
    """
    running: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or []:
        init_peak |= running + _declared(container, side)
        if container.get("restartPolicy") == "Always":
            running += _declared(container, side)
    for container in spec.get("containers") or []:
        running += _declared(container, side)
    peak = init_peak | running | _declared(spec, side)
    return peak + parse(spec.get("overhead")) + Counter(pods=UNIT)


def first_shortage(wanted: Amounts, free: Amounts) -> str | None:
    """Return the first resource of which too little is free, or None if there is enough of all."""
    for name, amount in wanted.items():
        if amount > free.get(name, 0) and amount:
            return name
    return None


def at_most(wanted: Amounts, free: Amounts) -> Amounts:
    """Return as much of each wanted resource as is free."""
    return {name: max(min(amount, free.get(name, 0)), 0) for name, amount in wanted.items()}


def format_rounded(name: str, amount: int) -> str:
    """Return the amount of the resource `name` for a message. Bytes are given in Gi, to four digits."""
    in_bytes = name.endswith(("memory", "ephemeral-storage")) or "hugepages-" in name
    return f"{amount / UNIT / 2**30:.4g}Gi" if in_bytes else f"{amount / UNIT:g}"


def format_exact(name: str, amount: int) -> str:
    """Return the exact amount of a standard resource as a Kubernetes quantity, in its largest whole unit."""
    binary_units = () if name == "cpu" else (("Gi", UNIT << 30), ("Mi", UNIT << 20), ("Ki", UNIT << 10))
    units = (*binary_units, ("", UNIT), ("m", 1))
    return next(f"{amount // size}{suffix}" for suffix, size in units if amount % size == 0)


def _declared(container_or_pod: Json, side: str) -> Counter[str]:
    """Return the requests or the limits in the `resources` field itself.

    A missing request defaults to the limit.
    """
    resources = container_or_pod.get("resources") or {}
    return parse((resources.get("limits") or {}) | (resources.get(side) or {}))


@functools.lru_cache(4096)
def _thousandths(quantity: str) -> int:
    if _HUGE_EXPONENT.fullmatch(quantity):
        return math.ceil(min(float(quantity), 2**63) * UNIT)
    return math.ceil(quantities.parse(quantity) * UNIT)
