"""ResourceQuotas: what one has left, and what a pod or a ResourceClaim counts against it.

A quota with a scope that is not listed here is ignored, and left to the API server to enforce.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity import amounts, constraints
from omnistage_operator.capacity.amounts import Amounts

_CANONICAL_NAMES = {
    "cpu": "requests.cpu",
    "memory": "requests.memory",
    "ephemeral-storage": "requests.ephemeral-storage",
    "count/pods": "pods",
}


class QuotaCharge(NamedTuple):
    """What a pod or a ResourceClaim counts against the quotas of its namespace."""

    namespace: str
    priority_class: str | None
    usage: Amounts
    """By the names that a quota uses, such as `requests.cpu`."""


# The value of each scope for a charge, which is matched like a label. None means that the charge is outside
# the scope.
_SCOPES: dict[str, Callable[[QuotaCharge], str | None]] = {
    "PriorityClass": lambda charge: charge.priority_class,
    "NotTerminating": lambda _: "",
    "NotBestEffort": lambda charge: "" if {"requests.cpu", "requests.memory"} & set(charge.usage) else None,
}


class Quota(NamedTuple):
    """A ResourceQuota: which pods it covers, and what it has left."""

    name: str
    scopes: list[Json]
    """The requirements of its scope selector."""
    remaining: Amounts

    def covers(self, charge: QuotaCharge) -> bool:
        """Return whether the charge is within all the scopes of this quota."""
        for requirement in self.scopes:
            value_of = _SCOPES.get(requirement["scopeName"])
            if value_of is None or not constraints.matches(requirement, value_of(charge)):
                return False
        return True

    def shortage(self, charge: QuotaCharge) -> str | None:
        """Return the first resource for which the charge would exceed this quota, or None."""
        if not self.covers(charge):
            return None
        counted = {name: amount for name, amount in charge.usage.items() if name in self.remaining}
        return amounts.first_shortage(counted, self.remaining)

    def minus(self, charge: QuotaCharge, sign: int) -> "Quota":
        """Return the quota with the charge subtracted, or added back if `sign` is -1."""
        if not self.covers(charge):
            return self
        remaining = {name: left - sign * charge.usage.get(name, 0) for name, left in self.remaining.items()}
        return self._replace(remaining=remaining)


def read_quota(body: Json) -> Quota:
    """Return the quota that a ResourceQuota describes.

    If it limits one resource under two names, the lower remainder counts.
    """
    spec = body.get("spec") or {}
    used = amounts.parse((body.get("status") or {}).get("used"))
    scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or []]
    scopes += (spec.get("scopeSelector") or {}).get("matchExpressions") or []
    remaining: dict[str, int] = {}
    for written_name, hard in amounts.parse(spec.get("hard")).items():
        name = _CANONICAL_NAMES.get(written_name, written_name)
        remaining[name] = min(hard - used[written_name], remaining.get(name, hard))
    return Quota(body["metadata"]["name"], scopes, remaining)


def pod_charge(namespace: str, spec: Json) -> QuotaCharge:
    """Return what a pod with this spec counts against quotas."""
    usage: Counter[str] = Counter()
    for side in ("requests", "limits"):
        for name, amount in amounts.pod_total(spec, side).items():
            usage[name if name == "pods" else f"{side}.{name}"] = amount
    return QuotaCharge(namespace, spec.get("priorityClassName"), usage)


def device_usage(resource: str, count: int, claimed: bool) -> Counter[str]:
    """Return the quota usage of `count` devices. If they are `claimed`, `resource` is a DeviceClass."""
    name = f"{resource}.deviceclass.resource.k8s.io/devices" if claimed else f"requests.{resource}"
    return Counter({name: count * amounts.UNIT})
