"""The next step from the replicas that exist toward the replicas that are wanted.

- A revision that has never served gets a first replica for every role, or none at all.
- A new replica starts beside the one that it replaces. Only where that cannot fit does the old one make way,
  and the new one is pinned at once, so that no other pipeline takes the device in between.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator import explanation, fit, inventory, names, observed, placement, quotas, runtimes
from omnistage_operator.inventory import Hold, Inventory
from omnistage_operator.manifests import gateway, replicas
from omnistage_operator.observed import Observed, Replica
from omnistage_operator.preferences import Neighbour
from omnistage_operator.revisions import Revision
from omnistage_operator.roles import Role
from omnistage_operator.steps import Batch, Launch, Step
from omnistage_operator.units import Option, Unit


class Goal(NamedTuple):
    revision: Revision
    stages: Mapping[Role, Json]
    """Each role's OmniStage."""

    def wanted(self, role: Role) -> int:
        stage = self.stages[role]
        return 0 if observed.is_leaving(stage) else int(stage["spec"]["replicas"])

    def is_current(self, replica: Replica, role: Role) -> bool:
        ours = (replica.revision, replica.owner) == (self.revision.id, self.revision.name(role.name))
        return ours and len(list(role.options_of(replica))) == len(role.units) == len(replica.parts)


class Rollout:
    def __init__(
        self,
        goal: Goal,
        seen: Observed,
        others: Inventory,
        refused: fit.Refused,
        doomed: Mapping[Replica, str],
    ) -> None:
        """`others` lacks this pipeline's holds, and the `doomed` must go, each for its reason."""
        self.goal, self._seen = goal, seen
        self.step = Step(
            delete={each: "a pod of its replica is gone" for each in seen.replicas if each.broken}
        )
        self.step.delete |= doomed
        self.others, self.refused = others, refused
        self.served = seen.served == goal.revision.id
        self._names = {each.name for each in seen.replicas}

    def plan(self) -> Step:
        for role in self.goal.stages:
            self._trim(role)
        missing = [role for role in self.goal.stages if self.lacking(role, 1)]
        if missing and not self._start(missing) and not self.served:
            self.step.placed = False
            self._explain(missing, self._reserve())
        else:
            for role in self.goal.stages:
                self._fill(role)
        return self.step

    def siblings(self) -> list[Replica]:
        """The revision's replicas that have a node, and will be there after the step as it is so far."""
        return [each for each in self._own() if each.revision == self.goal.revision.id]

    def lacking(self, role: Role, count: int) -> int:
        """How many more it needs to have `count`, if it wants so many. Outdated ones count."""
        return max(0, min(count, self.goal.wanted(role)) - len(self._staying(role)) - self._launched(role))

    def name(self, role: Role, options: Sequence[Option]) -> str:
        revision = self.goal.revision
        version = names.digest(revision.id, *(option.sizing for option in options))[:5]
        numbered = (revision.name(role.name, version, str(index)) for index in itertools.count())
        name = next(name for name in numbered if name not in self._names)
        self._names.add(name)
        return name

    def _own(self) -> list[Replica]:
        gone = {*self.step.delete, *(each for batch in self.step.batches for each in batch.replaces)}
        return [each for each in self._seen.replicas if each.live and each.placed and each not in gone]

    def _staying(self, role: Role, current: bool | None = None) -> list[Replica]:
        """The role's siblings, ready ones first: all, or only the current or the outdated."""
        ours = [each for each in self.siblings() if each.owner == self.goal.revision.name(role.name)]
        chosen = [each for each in ours if current in (None, self.goal.is_current(each, role))]
        return sorted(chosen, key=lambda each: (not each.ready, len(each.name), each.name))

    def _launched(self, role: Role) -> int:
        return sum(launch.role is role for launch in self.step.launches)

    def _trim(self, role: Role) -> None:
        wanted, current = self.goal.wanted(role), self._staying(role, current=True)
        self.step.delete |= dict.fromkeys(current[wanted:], "the stage was scaled down")
        standing_in = wanted - sum(each.ready for each in current[:wanted])
        for index, replica in enumerate(self._staying(role, current=False)):
            if index >= standing_in or not replica.ready:
                self.step.delete[replica] = "its settings are outdated"

    def _start(self, roles: list[Role]) -> bool:
        """Give the roles their first replicas: at the cost of revisions that never served, then of any."""
        old = [each for each in self._own() if each.revision != self.goal.revision.id]
        offers = [[each for each in old if each.revision != self._seen.served], old]
        return self._place(roles, offers, None if self.served else self.siblings(), self._reserve())

    def _fill(self, role: Role) -> None:
        """Add further replicas as they fit. An outdated one makes way only while none is starting."""
        current = self._staying(role, current=True)
        while (count := len(current) + self._launched(role)) < self.goal.wanted(role):
            outdated = self._staying(role, current=False)
            starting = count > sum(each.ready for each in current)
            if not self._place([role], [] if starting else [[each] for each in reversed(outdated)]):
                if not (starting and outdated):
                    self._explain([role], [])
                self.step.placed &= bool(count or outdated)
                return

    def _place(
        self,
        roles: list[Role],
        offers: list[list[Replica]],
        siblings: list[Replica] | None = None,
        reserve: Sequence[Hold] = (),
    ) -> bool:
        """In what is free now; failing that, once draining pods have gone; failing that, one offer too."""
        own, everyone, units = self._own(), self._seen.replicas, _units(roles)
        if any(stage == unit.name for stage, _ in self.refused for unit in units):
            # What one node refused, the next may too, and nothing that serves is given up for that.
            offers = [offer for offer in offers if not any(each.ready for each in offer)]
        beside = self._neighbours()
        attempts = [everyone, own, *([each for each in own if each not in offer] for offer in offers)]
        for holders in dict.fromkeys(map(tuple, attempts)):
            if decisions := placement.place(units, self._room(holders, reserve), self.refused, beside):
                deferred = self._is_over_quota(decisions, self._room(everyone, reserve))
                replaces = [each for each in own if each not in holders]
                launches = [self._launch(role, decisions) for role in roles]
                self.step.batches.append(Batch(launches, replaces, siblings, deferred, reserve))
                return True
        return False

    def _neighbours(self) -> list[Neighbour]:
        linked = not runtimes.of(self.goal.revision.pipeline.spec).in_cells
        there = [(part.stage_ids, part.node) for each in self.siblings() for part in each.parts]
        coming = [(spot.unit.stage_ids, spot.node) for each in self.step.launches for spot in each.spots]
        return [Neighbour(stage_ids, node, linked) for stage_ids, node in (*there, *coming)]

    def _is_over_quota(self, decisions: list[placement.Decision], room: Inventory) -> bool:
        for decision in decisions:
            if fit.over_quota(decision.spot.need, room):
                return True
            room = room.taking([decision.spot.hold])
        return False

    def _launch(self, role: Role, decisions: list[placement.Decision]) -> Launch:
        own = [decision for decision in decisions if decision.spot.unit in role.units]
        sites = list(map(self._site, own))
        name = self.name(role, [site.option for site in sites])
        return Launch(role, replicas.build(role.name, name, sites), [decision.spot for decision in own])

    def _site(self, decision: placement.Decision) -> replicas.Site:
        spot, why = decision.spot, explanation.decided(decision, self.refused)
        return replicas.pinned(spot.way.option, *spot.way.portion, spot.node, why)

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

    def _explain(self, roles: list[Role], reserve: Sequence[Hold]) -> None:
        room = self._room(self._own(), reserve)
        self.step.unplaced.append(functools.partial(explanation.no_room, _units(roles), room, self.refused))


def _units(roles: Sequence[Role]) -> list[Unit]:
    return [unit for role in roles for unit in role.units]
