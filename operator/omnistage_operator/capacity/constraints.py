"""Evaluates kube-scheduler's simpler constraints: taints, label selectors and node affinity.

Pod affinity and topology spread are left to kube-scheduler. If it rejects a pod, the pod is placed again.
"""

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from omnistage_api import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_ValueTest: TypeAlias = Callable[[str | None, list[str]], bool]
"""Compares a label's value, which is None if the label is absent, with a requirement's `values`."""


class Taint(NamedTuple):
    """A taint of a node."""

    key: str
    value: str
    effect: str


def _integer_test(compare: Callable[[int, int], bool]) -> _ValueTest:
    def test(value: str | None, values: list[str]) -> bool:
        try:
            return compare(int(value or ""), int(values[0]))
        except (IndexError, ValueError):
            return False

    return test


_OPERATORS: dict[str, _ValueTest] = {
    "In": lambda value, values: value in values,
    "NotIn": lambda value, values: value not in values,
    "Exists": lambda value, _: value is not None,
    "DoesNotExist": lambda value, _: value is None,
    "Gt": _integer_test(operator.gt),
    "Lt": _integer_test(operator.lt),
}


def matches(requirement: Json, value: str | None) -> bool:
    """Return whether a label's value meets a selector requirement. None stands for an absent label."""
    test = _OPERATORS.get(requirement.get("operator", ""))
    return test is not None and test(value, requirement.get("values") or [])


def is_tolerated(taint: Taint, tolerations: list[Json]) -> bool:
    """Return whether a pod with these tolerations may be scheduled despite the taint."""
    if taint.effect == "PreferNoSchedule":
        return True
    return any(_tolerates(toleration, taint) for toleration in tolerations)


def required_terms(spec: Json) -> list[Json]:
    """Return the node selector terms of a pod spec's required node affinity."""
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    return list((affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or [])


def node_matches(terms: list[Json], name: str, labels: Mapping[str, str]) -> bool:
    """Return whether a node meets any of the node selector terms. With no terms, every node does."""
    return not terms or any(_meets_term(term, name, labels) for term in terms)


def intersect_terms(terms: list[Json], others: list[Json]) -> list[Json]:
    """Return node selector terms that match the nodes which both lists match."""
    if not terms or not others:
        return terms or others
    return [_joined_term(term, other) for term in terms for other in others]


def _tolerates(toleration: Json, taint: Taint) -> bool:
    return (
        (toleration.get("effect") or taint.effect) == taint.effect
        and (toleration.get("key") or taint.key) == taint.key
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
    )


def _meets_term(term: Json, name: str, labels: Mapping[str, str]) -> bool:
    """Return whether a node meets every requirement of the term. An empty term matches no node."""
    on_labels = term.get("matchExpressions") or []
    on_fields = term.get("matchFields") or []
    fields = {"metadata.name": name}
    return (
        bool(on_labels or on_fields)
        and all(matches(requirement, labels.get(requirement.get("key"))) for requirement in on_labels)
        and all(matches(requirement, fields.get(requirement.get("key"))) for requirement in on_fields)
    )


def _joined_term(term: Json, other: Json) -> Json:
    fields = sorted({*term, *other})
    return {field: [*(term.get(field) or []), *(other.get(field) or [])] for field in fields}
