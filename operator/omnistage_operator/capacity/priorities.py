"""PriorityClasses: the priority of a pod, and whether it may preempt others."""

from collections.abc import Mapping
from typing import NamedTuple

from omnistage_api import Json


class PriorityClass(NamedTuple):
    """A PriorityClass. The default value stands for a pod that has none."""

    value: int = 0
    preempts: bool = True
    is_default: bool = False


class PodPriority(NamedTuple):
    """What a pod's spec says of its priority. Only a pod that the API server has stored has the value."""

    value: int | None
    class_name: str | None

    def resolve(self, classes: Mapping[str, PriorityClass]) -> int:
        return find(classes, self.class_name).value if self.value is None else self.value


def read_priority_class(body: Json) -> PriorityClass:
    return PriorityClass(
        value=int(body.get("value", 0)),
        preempts=body.get("preemptionPolicy") != "Never",
        is_default=bool(body.get("globalDefault")),
    )


def find(classes: Mapping[str, PriorityClass], name: str | None) -> PriorityClass:
    """Return the named class, or the cluster's default class if there is no name."""
    if name:
        return classes.get(name, PriorityClass())
    return min((found for found in classes.values() if found.is_default), default=PriorityClass())
