"""What nodes offer and what pods hold, counted as the scheduler counts them, in thousandths of a unit."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

from omnistage_api import Json, quantities
from omnistage_operator import names

Amounts: TypeAlias = Mapping[str, int]

UNIT = 1000


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Node(NamedTuple):
    name: str
    labels: Mapping[str, str]
    taints: list[Taint]
    allocatable: Amounts
    cordoned: bool
    ready: bool


class Hold(NamedTuple):
    node: str
    amounts: Amounts
    pipeline: tuple[str, str] | None = None
    """The namespace and label of the pipeline, if this is a stage pod's."""


def node(body: Json) -> Node:
    metadata, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions") or []}
    return Node(
        name=metadata["name"],
        labels=dict(metadata.get("labels") or {}),
        taints=[Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints") or []],
        allocatable=_amounts(status.get("allocatable")),
        cordoned=bool(spec.get("unschedulable")),
        ready=conditions.get("Ready", "True") == "True",
    )


def hold(pod: Json) -> Hold | None:
    """A stage pod holds its place from its creation, and any pod until it has ended or is gone."""
    metadata = pod["metadata"]
    pinned = (metadata.get("annotations") or {}).get(names.NODE)
    place = pod["spec"].get("nodeName") or pinned
    if not place or (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return None
    label = (metadata.get("labels") or {}).get(names.PIPELINE)
    owner = (metadata.get("namespace", "default"), label) if pinned and label else None
    return Hold(place, demand(pod["spec"]), owner)


def demand(spec: Json) -> Amounts:
    """The most that a pod needs at any one time. Sidecars run beside every container after them."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or []:
        peak |= running + _requests(container)
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
    for container in spec.get("containers") or []:
        running += _requests(container)
    whole_pod = _amounts((spec.get("resources") or {}).get("requests"))
    return (peak | running | whole_pod) + _amounts(spec.get("overhead")) + Counter(pods=UNIT)


def _requests(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    return _amounts((resources.get("limits") or {}) | (resources.get("requests") or {}))


def _amounts(given: Json | None) -> Counter[str]:
    return Counter({name: math.ceil(quantities.parse(value) * UNIT) for name, value in (given or {}).items()})


@dataclass(frozen=True)
class Inventory:
    nodes: Mapping[str, Node]
    free: Mapping[str, Amounts]

    @classmethod
    def of(cls, nodes: Iterable[Node], holds: Iterable[Hold] = ()) -> Self:
        by_name = {each.name: each for each in nodes}
        return cls(by_name, {name: each.allocatable for name, each in by_name.items()}).taking(holds)

    def taking(self, holds: Iterable[Hold]) -> Self:
        free = dict(self.free)
        for place, amounts, _ in holds:
            if place in free:
                free[place] = {name: left - amounts.get(name, 0) for name, left in free[place].items()}
        return type(self)(self.nodes, free)
