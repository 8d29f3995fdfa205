"""The next step from the replicas that exist toward the replicas that are wanted.

- A revision that has never served gets a first replica for every unit, or none at all.
- A new replica starts beside the one that it replaces. Only where that cannot fit does the old one make way,
  and the new one is pinned at once, so that no other pipeline takes the device in between.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator import explanation, fit, inventory, names, observed, placement, quotas
from omnistage_operator.inventory import Hold, Inventory
from omnistage_operator.manifests import gateway, replicas
from omnistage_operator.observed import Observed, Replica
from omnistage_operator.preferences import Neighbour
from omnistage_operator.revisions import Revision
from omnistage_operator.steps import Batch, Launch, Step
from omnistage_operator.units import Option, Unit


class Goal(NamedTuple):
    revision: Revision
    stages: Mapping[Unit, Json]
    """Each unit's OmniStage."""

    def wanted(self, unit: Unit) -> int:
        stage = self.stages[unit]
        return 0 if observed.is_leaving(stage) else int(stage["spec"]["replicas"])

    def is_current(self, replica: Replica, unit: Unit) -> bool:
        ours = (replica.revision, replica.stage) == (self.revision.id, unit.name)
        return ours and any(option.sizing == replica.sizing for option in unit.options)


class Rollout:
    def __init__(
        self,
        goal: Goal,
        seen: Observed,
        others: Inventory,
        refused: fit.Refused,
        doomed: Sequence[Replica] = (),
    ) -> None:
        """`others` lacks this pipeline's holds, and the `doomed` were refused."""
        self.goal, self._seen = goal, seen
        self.step = Step(
            delete={each: "a pod of its replica is gone" for each in seen.replicas if each.broken}
        )
        self.step.delete |= {each: f"the node {each.node} refused it" for each in doomed}
        self.others, self.refused = others, refused
        self.served = seen.served == goal.revision.id
        self._names = {each.name for each in seen.replicas}

    def plan(self) -> Step:
        for unit in self.goal.stages:
            self._trim(unit)
        missing = [unit for unit in self.goal.stages for _ in range(self.lacking(unit, unit.least_replicas))]
        if missing and not self._start(missing) and not self.served:
            self.step.placed = False
            self._explain(missing, self._reserve())
        else:
            for unit in self.goal.stages:
                self._fill(unit)
        return self.step

    def siblings(self) -> list[Replica]:
        """The revision's replicas that have a node, and will be there after the step as it is so far."""
        return [each for each in self._own() if each.revision == self.goal.revision.id]

    def lacking(self, unit: Unit, count: int) -> int:
        """How many more it needs to have `count`, if it wants so many. Outdated ones count."""
        return max(0, min(count, self.goal.wanted(unit)) - len(self._staying(unit)) - self._launched(unit))

    def name(self, unit: Unit, option: Option) -> str:
        revision = self.goal.revision
        version = names.digest(revision.id, option.sizing)[:5]
        numbered = (revision.name(unit.name, version, str(index)) for index in itertools.count())
        name = next(name for name in numbered if name not in self._names)
        self._names.add(name)
        return name

    def _own(self) -> list[Replica]:
        gone = {*self.step.delete, *(each for batch in self.step.batches for each in batch.replaces)}
        return [each for each in self._seen.replicas if each.live and each.node and each not in gone]

    def _staying(self, unit: Unit, current: bool | None = None) -> list[Replica]:
        """The unit's siblings, ready ones first: all, or only the current or the outdated."""
        ours = [each for each in self.siblings() if each.stage == unit.name]
        chosen = [each for each in ours if current in (None, self.goal.is_current(each, unit))]
        return sorted(chosen, key=lambda each: (not each.ready, len(each.name), each.name))

    def _launched(self, unit: Unit) -> int:
        return sum(launch.unit is unit for launch in self.step.launches)

    def _trim(self, unit: Unit) -> None:
        wanted, current = self.goal.wanted(unit), self._staying(unit, current=True)
        self.step.delete |= dict.fromkeys(current[wanted:], "the stage was scaled down")
        standing_in = wanted - sum(each.ready for each in current[:wanted])
        for index, replica in enumerate(self._staying(unit, current=False)):
            if index >= standing_in or not replica.ready:
                self.step.delete[replica] = "its settings are outdated"

    def _start(self, units: list[Unit]) -> bool:
        """Give the units their first replicas: at the cost of revisions that never served, then of any."""
        old = [each for each in self._own() if each.revision != self.goal.revision.id]
        offers = [[each for each in old if each.revision != self._seen.served], old]
        return self._place(units, offers, None if self.served else self.siblings(), self._reserve())

    def _fill(self, unit: Unit) -> None:
        """Add further replicas as they fit. An outdated one makes way only while none is starting."""
        current = self._staying(unit, current=True)
        while (count := len(current) + self._launched(unit)) < self.goal.wanted(unit):
            outdated = self._staying(unit, current=False)
            starting = count > sum(each.ready for each in current)
            if not self._place([unit], [] if starting else [[each] for each in reversed(outdated)]):
                if not (starting and outdated):
                    self._explain([unit], [])
                self.step.placed &= bool(count or outdated)
                return

    def _place(
        self,
        units: list[Unit],
        offers: list[list[Replica]],
        siblings: list[Replica] | None = None,
        reserve: Sequence[Hold] = (),
    ) -> bool:
        """In what is free now; failing that, once draining pods have gone; failing that, one offer too."""
        own, everyone = self._own(), [each for each in self._seen.replicas if each.node]
        if any(stage == unit.name for stage, _ in self.refused for unit in units):
            # What one node refused, the next may too, and nothing that serves is given up for that.
            offers = [offer for offer in offers if not any(each.ready for each in offer)]
        beside = [Neighbour(each.stage_ids, each.node) for each in self.siblings()]
        beside += [Neighbour(launch.unit.stage_ids, launch.holds[0].node) for launch in self.step.launches]
        attempts = [everyone, own, *([each for each in own if each not in offer] for offer in offers)]
        for holders in dict.fromkeys(map(tuple, attempts)):
            if decisions := placement.place(units, self._room(holders, reserve), self.refused, beside):
                deferred = self._is_over_quota(decisions, self._room(everyone, reserve))
                replaces = [each for each in own if each not in holders]
                self.step.batches.append(
                    Batch(list(map(self._launch, decisions)), replaces, siblings, deferred, reserve)
                )
                return True
        return False

    def _is_over_quota(self, decisions: list[placement.Decision], room: Inventory) -> bool:
        for decision in decisions:
            if fit.over_quota(decision.spot.need, room):
                return True
            room = room.taking([decision.spot.hold])
        return False

    def _launch(self, decision: placement.Decision) -> Launch:
        spot, why = decision.spot, explanation.decided(decision, self.refused)
        option, name = spot.way.option, self.name(spot.unit, spot.way.option)
        return Launch(
            spot.unit, replicas.pinned(option, *spot.way.portion, name, spot.node, why), [spot.hold]
        )

    def _reserve(self) -> list[Hold]:
        """The quota that the revision's first gateway pod will need."""
        revision = self.goal.revision
        if self.served or self._seen.of_kind("Deployment", revision.id):
            return []
        pod = gateway.deployment(revision)["spec"]["template"]["spec"]
        return [inventory.Hold("", {}, (), quotas.charge(revision.pipeline.metadata.namespace, pod))]

    def _room(self, holders: Sequence[Replica], reserve: Sequence[Hold]) -> Inventory:
        return self.others.taking(
            [*(hold for each in holders for hold in each.holds), *self.step.holds, *reserve]
        )

    def _explain(self, units: list[Unit], reserve: Sequence[Hold]) -> None:
        room = self._room(self._own(), reserve)
        self.step.unplaced.append(functools.partial(explanation.no_room, units, room, self.refused))
