"""Why a node cannot take a pod, by the scheduler's plainer rules.

Volumes, pod affinity and topology spread are left to the scheduler, whose refusal leads to a new plan.
"""

import operator
from collections.abc import Callable, Mapping

from omnistage_api import Json
from omnistage_operator.inventory import Amounts, Node, Taint

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _compares(compare: Callable[[int, int], bool]) -> Callable[[str | None, list[str]], bool]:
    def test(value: str | None, wanted: list[str]) -> bool:
        try:
            return compare(int(value or ""), int(wanted[0]))
        except (IndexError, ValueError):
            return False

    return test


_OPERATORS: dict[str, Callable[[str | None, list[str]], bool]] = {
    "In": lambda value, wanted: value in wanted,
    "NotIn": lambda value, wanted: value not in wanted,
    "Exists": lambda value, _: value is not None,
    "DoesNotExist": lambda value, _: value is None,
    "Gt": _compares(operator.gt),
    "Lt": _compares(operator.lt),
}


def obstacle(spec: Json, node: Node) -> str | None:
    """What keeps a pod off the node, however much is free there."""
    if node.cordoned:
        return "cordoned"
    if not node.ready:
        return "not ready"
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not _tolerated(taint, spec.get("tolerations") or []):
            return f"the taint {taint.key} is not tolerated"
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            return f"no label {key}={value}"
    terms = required_terms(spec)
    if terms and not any(_matches(term, node) for term in terms):
        return "outside the node affinity"
    return None


def shortage(demand: Amounts, free: Amounts) -> str | None:
    """A resource of which too little is free. Extended ones, such as devices, are named first."""
    short = (name for name, amount in demand.items() if amount > max(free.get(name, 0), 0))
    return min(short, key=lambda name: ("/" not in name, name), default=None)


def required_terms(spec: Json) -> list[Json]:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    return list((affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or [])


def _tolerated(taint: Taint, tolerations: list[Json]) -> bool:
    return any(
        (toleration.get("effect") or taint.effect) == taint.effect
        and (toleration.get("key") or taint.key) == taint.key
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
        for toleration in tolerations
    )


def _matches(term: Json, node: Node) -> bool:
    subjects: dict[str, Mapping[str, str]] = {
        "matchExpressions": node.labels,
        "matchFields": {"metadata.name": node.name},
    }
    results = [
        _OPERATORS[rule["operator"]](subject.get(rule["key"]), rule.get("values") or [])
        for field, subject in subjects.items()
        for rule in term.get(field) or []
    ]
    return bool(results) and all(results)
