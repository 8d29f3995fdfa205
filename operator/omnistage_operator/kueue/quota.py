"""Assigns the admitted pod sets to new pods, and records the gangs that lack quota."""

import dataclasses
import functools
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.desired.units import AcceleratorOption, Admission, PlacementUnit
from omnistage_operator.kueue import pod_sets, workloads
from omnistage_operator.kueue.workloads import Flavors, PodSetId, PodSetShape, Workload
from omnistage_operator.observed import ObservedReplica


class AdmittedPodSet(NamedTuple):
    """The quota for one pod."""

    shape: PodSetShape
    layer: Json
    """What the admission adds to the pod."""


@dataclass
class QuotaNeeds:
    """What one plan needs from Kueue, beside the pod sets of its existing and planned pods."""

    kept: set[PodSetId] = field(default_factory=set)
    """The admitted pod sets of pods that are yet to be created."""
    requests: list[list[list[PlacementUnit]]] = field(default_factory=list)
    """For each gang that lacks quota, the lists of units that it could start with, best first."""

    def requests_with(self, other_layouts: Sequence["QuotaNeeds"]) -> list[list[list[PlacementUnit]]]:
        """Return `requests`. Unless this layout has quota, its first gang may start in another instead."""
        if self.kept or not self.requests:
            return self.requests
        others = [units for layout in other_layouts for gang in layout.requests[:1] for units in gang]
        return [self.requests[0] + others, *self.requests[1:]]


class AdmittedQuota:
    """The quota that Kueue has admitted for one pipeline in its LocalQueue."""

    def __init__(self, queue: str, all_workloads: Sequence[Workload], flavors: Flavors) -> None:
        self.queue = queue
        self.flavors = flavors
        in_queue = [workload for workload in all_workloads if workload.queue == queue]
        self._admitted: dict[PodSetId, AdmittedPodSet] = {}
        for workload in in_queue:
            for name, shape in workload.shapes.items() if workload.is_admitted else ():
                if layer := workload.pod_layer(name, flavors):
                    self._admitted[workload.name, name] = AdmittedPodSet(shape, layer)
        pending = [workload for workload in in_queue if not workload.is_admitted]
        self.is_exhausted = bool(pending) and all(workload.is_turned_down for workload in pending)
        """Whether Kueue has turned down every request, so that only old replicas can free any quota."""
        self._digest = functools.cache(pod_sets.shape_digest)
        self._limited = functools.cache(self._limit)

    def covers(self, replica: ObservedReplica) -> bool:
        """Return whether the replica runs on this quota. It does not if it is older than the queue label."""
        own = workloads.pod_sets_of([replica])
        return bool(own) and own <= self._admitted.keys()

    def admitted_units(
        self, units: Sequence[PlacementUnit], beside: Sequence[ObservedReplica]
    ) -> list[PlacementUnit] | None:
        """Return the units, each limited to a pod set that none of the replicas has. None if too few are."""
        assigned = self._assign(units, workloads.pod_sets_of(beside))
        if assigned is None:
            return None
        return [self._limited(unit, id_) for unit, id_ in zip(units, assigned, strict=True)]

    def record(
        self, needs: QuotaNeeds, choices: list[list[PlacementUnit]], beside: Sequence[ObservedReplica]
    ) -> None:
        """Add a gang to `needs`. `choices` are the lists of units that it could start with."""
        taken = workloads.pod_sets_of(beside)
        for units in choices:
            if assigned := self._assign(units, taken):
                needs.kept.update(assigned)
                return
        # A role that could not start with its gang is tried again by itself.
        if not any(set(choices[0]) <= set(earlier[0]) for earlier in needs.requests):
            needs.requests.append(choices)

    def _assign(self, units: Sequence[PlacementUnit], taken: Set[PodSetId]) -> list[PodSetId] | None:
        free = [id_ for id_ in self._admitted if id_ not in taken]
        assigned = []
        for unit in units:
            # A pod set of the unit's best option comes first, and then one that was made for this unit.
            matches = [
                (option.rank, not id_[1].startswith(unit.name), id_)
                for id_ in free
                for option in self._options(unit, id_)
            ]
            if not matches:
                return None
            assigned.append(min(matches)[-1])
            free.remove(assigned[-1])
        return assigned

    def _options(self, unit: PlacementUnit, id_: PodSetId) -> list[AcceleratorOption]:
        return [option for option in unit.options if self._digest(option) == self._admitted[id_].shape.digest]

    def _limit(self, unit: PlacementUnit, id_: PodSetId) -> PlacementUnit:
        shape, layer = self._admitted[id_]
        admission = Admission(shape.resource, layer)
        options = tuple(
            dataclasses.replace(option, admission=admission) for option in self._options(unit, id_)
        )
        note = f"{unit.title} may use only the flavor that Kueue has admitted for the Workload {id_[0]}."
        return dataclasses.replace(unit, options=options, obstacles=(note,), without_image=())
