"""What a ResourceQuota has left, and what a pod would take of it.

Scopes that are not listed here are left to the API server.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity import amounts, constraints
from omnistage_operator.capacity.amounts import Amounts

_SYNONYMS = {"cpu": "requests.cpu", "memory": "requests.memory", "count/pods": "pods"}
_SYNONYMS |= {"ephemeral-storage": "requests.ephemeral-storage"}


class QuotaCharge(NamedTuple):
    """What a pod or a claim counts for in its namespace's quotas."""

    namespace: str
    priority_class: str | None
    usage: Amounts


_SCOPES: dict[str, Callable[[QuotaCharge], str | None]] = {
    "PriorityClass": lambda charge: charge.priority_class,
    "NotTerminating": lambda _: "",
    "NotBestEffort": lambda charge: "" if {"requests.cpu", "requests.memory"} & set(charge.usage) else None,
}


class Quota(NamedTuple):
    """A ResourceQuota: which pods it covers, and what it has left."""

    name: str
    scopes: list[Json]
    left: Amounts

    def covers(self, charge: QuotaCharge) -> bool:
        return all(
            rule["scopeName"] in _SCOPES and constraints.matches(rule, _SCOPES[rule["scopeName"]](charge))
            for rule in self.scopes
        )

    def shortage(self, charge: QuotaCharge) -> str | None:
        counted = {name: amount for name, amount in charge.usage.items() if name in self.left}
        return amounts.first_shortage(counted, self.left) if self.covers(charge) else None

    def minus(self, charge: QuotaCharge, sign: int) -> "Quota":
        if not self.covers(charge):
            return self
        return self._replace(
            left={name: n - sign * charge.usage.get(name, 0) for name, n in self.left.items()}
        )


def read_quota(body: Json) -> Quota:
    spec, used = body.get("spec") or {}, amounts.parse((body.get("status") or {}).get("used"))
    scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or []]
    scopes += (spec.get("scopeSelector") or {}).get("matchExpressions") or []
    left: dict[str, int] = {}
    for written, hard in amounts.parse(spec.get("hard")).items():
        name = _SYNONYMS.get(written, written)
        left[name] = min(hard - used[written], left.get(name, hard))
    return Quota(body["metadata"]["name"], scopes, left)


def pod_charge(namespace: str, spec: Json) -> QuotaCharge:
    usage = Counter(
        {
            name if name == "pods" else f"{side}.{name}": amount
            for side in ("requests", "limits")
            for name, amount in amounts.pod_total(spec, side).items()
        }
    )
    return QuotaCharge(namespace, spec.get("priorityClassName"), usage)


def device_usage(resource: str, count: int, claimed: bool) -> Counter[str]:
    """`resource` is a DeviceClass if the devices are claimed."""
    name = f"{resource}.deviceclass.resource.k8s.io/devices" if claimed else f"requests.{resource}"
    return Counter({name: count * amounts.UNIT})
