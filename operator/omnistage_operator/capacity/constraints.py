"""The scheduler's plainer rules: taints, selectors and node affinity.

Pod affinity and topology spread are left to the scheduler, whose refusal leads to a new plan.
"""

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from omnistage_api import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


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


def matches(rule: Json, value: str | None) -> bool:
    test = _OPERATORS.get(rule.get("operator", ""))
    return bool(test and test(value, rule.get("values") or []))


def is_tolerated(taint: Taint, tolerations: list[Json]) -> bool:
    return taint.effect == "PreferNoSchedule" or any(
        (toleration.get("effect") or taint.effect) == taint.effect
        and (toleration.get("key") or taint.key) == taint.key
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
        for toleration in tolerations
    )


def required_terms(spec: Json) -> list[Json]:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    return list((affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or [])


def node_matches(terms: list[Json], name: str, labels: Mapping[str, str]) -> bool:
    """Whether a node meets any of the terms, or there are none."""
    subjects = {"matchExpressions": labels, "matchFields": {"metadata.name": name}}

    def meets(term: Json) -> bool:
        rules = [(rule, subject) for field, subject in subjects.items() for rule in term.get(field) or []]
        return bool(rules) and all(matches(rule, subject.get(rule.get("key"))) for rule, subject in rules)

    return not terms or any(map(meets, terms))


def intersect_terms(terms: list[Json], others: list[Json]) -> list[Json]:
    """The terms that a node meets when it meets one of each list."""
    if not terms or not others:
        return terms or others
    return [
        {field: [*(one.get(field) or []), *(other.get(field) or [])] for field in sorted({*one, *other})}
        for one in terms
        for other in others
    ]
