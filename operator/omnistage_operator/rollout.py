"""The next step from the pods that exist toward the pods that are wanted.

- A revision that has never served gets a first pod for every unit, or no pod at all.
- A new pod starts beside the one that it replaces. Only where that cannot fit does the old one make way,
  and the new one is pinned at once, so that no other pipeline takes the device in between.
- The revision that last served stays until the new one is whole. Its gateway then drains before its stages.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from omnistage_api import Json, wiring
from omnistage_operator import explanation, names, observed, placement
from omnistage_operator.inventory import Inventory
from omnistage_operator.manifests import stage_pods
from omnistage_operator.observed import Observed, Pod
from omnistage_operator.revisions import Revision
from omnistage_operator.troubles import Trouble
from omnistage_operator.units import Unit

# A gateway pod on a lost node never finishes draining.
_GATEWAY_PATIENCE = timedelta(seconds=wiring.DRAIN_SECONDS + 30)


@dataclass
class Step:
    delete: dict[Pod, str] = field(default_factory=dict)
    """Pods to delete first, each with the reason."""
    together: list[Json] = field(default_factory=list)
    """Pods to create, all or none."""
    siblings: list[Pod] = field(default_factory=list)
    """Pods to release if `together` cannot be created."""
    further: list[Json] = field(default_factory=list)
    """Pods to create as far as they can be."""
    make_way: list[Pod] = field(default_factory=list)
    """Pods to delete once all of those have been created."""
    placed: bool = True
    """Whether every unit has a pod, or is about to."""
    troubles: list[Trouble] = field(default_factory=list)


def is_current(pod: Pod, revision: Revision, unit: Unit) -> bool:
    sizings = {observed.annotation(shape.pod, names.SIZING) for shape in unit.shapes}
    return (pod.revision, pod.stage) == (revision.id, unit.name) and pod.sizing in sizings


def needs_gateway(revision: Revision, seen: Observed) -> bool:
    """A pipeline that waits for room has no pod at all."""
    return seen.served == revision.id or any(pod.live and pod.revision == revision.id for pod in seen.pods)


def retired(revision: Revision, stages: Mapping[Unit, Json], seen: Observed, now: datetime) -> list[Json]:
    """The children that nothing needs any more."""
    keep = {"", revision.id, seen.served}
    idle = [] if needs_gateway(revision, seen) else seen.of_kind("Deployment", revision.id)
    draining = {observed.label(b, names.REVISION) for b in seen.of_kind("Deployment") if _may_serve(b, now)}
    needed = {"Deployment": keep, "Pod": keep | draining} | dict.fromkeys(
        ("ConfigMap", "Service"), keep | draining | {pod.revision for pod in seen.pods}
    )
    old = [
        body
        for body in seen.children
        if observed.label(body, names.REVISION) not in needed.get(body["kind"], {""})
        and (body["kind"], observed.label(body, names.COMPONENT)) != ("Pod", "gateway")
    ]
    used = {
        *map(observed.name_of, stages.values()),
        *(observed.label(p.body, names.STAGE) for p in seen.pods),
    }
    unused = [body for body in seen.of_kind("OmniStage") if observed.name_of(body) not in used]
    return [body for body in (*idle, *old, *unused) if not observed.is_leaving(body)]


def _may_serve(gateway: Json, now: datetime) -> bool:
    deleted = gateway["metadata"].get("deletionTimestamp")
    return not deleted or now - datetime.fromisoformat(deleted) < _GATEWAY_PATIENCE


def next_step(
    revision: Revision,
    stages: Mapping[Unit, Json],
    seen: Observed,
    others: Inventory,
    refused: placement.Refused,
    doomed: Sequence[Pod] = (),
) -> Step:
    """`stages` has each unit's OmniStage, `others` lacks this pipeline's holds, and `doomed` were refused."""
    return _Planner(revision, stages, seen, others, refused, doomed).plan()


class _Planner:
    def __init__(
        self,
        revision: Revision,
        stages: Mapping[Unit, Json],
        seen: Observed,
        others: Inventory,
        refused: placement.Refused,
        doomed: Sequence[Pod],
    ) -> None:
        self._revision, self._stages, self._seen = revision, stages, seen
        self._others, self._refused = others, refused
        self._step = Step(delete={pod: f"the node {pod.node} refused it" for pod in doomed})
        self._new: list[placement.Spot] = []
        self._names = {pod.name for pod in seen.pods}

    def plan(self) -> Step:
        for unit in self._stages:
            self._trim(unit)
        missing = [unit for unit in self._stages if self._wanted(unit) and not self._staying(unit)]
        if missing and not self._start(missing) and self._seen.served != self._revision.id:
            self._step.placed = False
            self._step.troubles += explanation.no_room(missing, self._room(self._own()), self._refused)
            self._step.delete |= dict.fromkeys(self._siblings(), "its pipeline has no room for every stage")
        else:
            for unit in self._stages:
                self._fill(unit)
        return self._step

    def _wanted(self, unit: Unit) -> int:
        stage = self._stages[unit]
        return 0 if observed.is_leaving(stage) else int(stage["spec"]["replicas"])

    def _own(self) -> list[Pod]:
        """The pods that will be there after this step, as far as it is planned."""
        gone = {*self._step.delete, *self._step.make_way}
        return [pod for pod in self._seen.pods if pod.live and pod not in gone]

    def _siblings(self) -> list[Pod]:
        return [pod for pod in self._own() if pod.revision == self._revision.id]

    def _staying(self, unit: Unit, current: bool | None = None) -> list[Pod]:
        """The unit's pods of this revision, ready ones first: all, or only the current or the outdated."""
        pods = [pod for pod in self._siblings() if pod.stage == unit.name]
        chosen = [pod for pod in pods if current in (None, is_current(pod, self._revision, unit))]
        return sorted(chosen, key=lambda pod: (not pod.ready, len(pod.name), pod.name))

    def _trim(self, unit: Unit) -> None:
        wanted, current = self._wanted(unit), self._staying(unit, current=True)
        self._step.delete |= dict.fromkeys(current[wanted:], "the stage was scaled down")
        standing_in = wanted - sum(pod.ready for pod in current[:wanted])
        for index, pod in enumerate(self._staying(unit, current=False)):
            if index >= standing_in or not pod.ready:
                self._step.delete[pod] = "its settings are outdated"

    def _start(self, units: list[Unit]) -> bool:
        """Give each of the units its first pod, at the old revisions' cost if need be."""
        outdated = [pod for pod in self._own() if pod.revision != self._revision.id]
        pods = self._place(units, outdated)
        if self._seen.served == self._revision.id:
            self._step.further += pods
        else:
            self._step.together, self._step.siblings = pods, self._siblings()
        return bool(pods)

    def _fill(self, unit: Unit) -> None:
        """Add the unit's further pods as they fit. An outdated one makes way only while none is starting."""
        current = self._staying(unit, current=True)
        while (count := len(current) + sum(spot.unit is unit for spot in self._new)) < self._wanted(unit):
            outdated = self._staying(unit, current=False)
            starting = count > sum(pod.ready for pod in current)
            offers = [] if starting else [[pod] for pod in reversed(outdated)]
            pods = next(filter(None, (self._place([unit], offer) for offer in offers or [[]])), [])
            self._step.further += pods
            if not pods:
                if not (starting and outdated):
                    self._step.troubles += explanation.no_room([unit], self._room(self._own()), self._refused)
                self._step.placed &= bool(count or outdated)
                return

    def _place(self, units: list[Unit], dispensable: list[Pod]) -> list[Json]:
        """Pods in what is free now; failing that, once draining pods have gone; failing that, these too."""
        own = self._own()
        beside = {stage_id: pod.node for pod in self._siblings() for stage_id in pod.stage_ids}
        beside |= {stage_id: spot.node for spot in self._new for stage_id in spot.unit.stage_ids}
        choices = (self._seen.pods, own, [pod for pod in own if pod not in dispensable])
        for holders in dict.fromkeys(map(tuple, choices)):
            if spots := placement.place(units, self._room(holders), self._refused, beside):
                self._step.make_way += [pod for pod in own if pod not in holders]
                self._new += spots
                return [self._pod(spot) for spot in spots]
        return []

    def _room(self, holders: Sequence[Pod]) -> Inventory:
        return self._others.taking([*observed.holds(holders), *(spot.hold for spot in self._new)])

    def _pod(self, spot: placement.Spot) -> Json:
        name = next(name for name in self._pod_names(spot) if name not in self._names)
        self._names.add(name)
        return stage_pods.pin(spot.shape.pod, spot.node, name, self._stages[spot.unit])

    def _pod_names(self, spot: placement.Spot) -> Iterator[str]:
        version = names.digest(self._revision.id, observed.annotation(spot.shape.pod, names.SIZING))[:5]
        return (self._revision.name(spot.unit.name, version, str(index)) for index in itertools.count())
