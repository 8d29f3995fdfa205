"""The next step from the replicas that exist toward the replicas that are wanted.

- A revision that is not in service gets a first replica for every role, or none at all.
- A new replica starts beside the one that it replaces. Only where that cannot fit does an old one make way,
  and the new one is pinned at once, so that no other pipeline takes the device in between.
- A stage's last ready replica makes way only under `whenNoRoom: Replace`.
- A change never moves a stage to a vendor that the manifest does not list. Other new replicas try the vendor
  in use first, and take another only if they would otherwise have no place.
- A replica on a cordoned or a lost node is replaced like an outdated one.
"""

from collections import defaultdict
from collections.abc import Sequence

from omnistage_operator import troubles
from omnistage_operator.capacity import inventory, quotas
from omnistage_operator.capacity.inventory import Hold
from omnistage_operator.changes import making_way
from omnistage_operator.changes.booking import Booking
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.rosters import Roster
from omnistage_operator.changes.steps import Batch
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import Replica
from omnistage_operator.placing import budget
from omnistage_operator.wanted.goals import Goal
from omnistage_operator.wanted.roles import Role
from omnistage_operator.wanted.units import Unit


class Rollout:
    """Adds to a booking the replicas that bring one goal nearer."""

    def __init__(self, goal: Goal, course: Course, booking: Booking) -> None:
        self.goal, self.booking, self.step = goal, booking, booking.step
        self._course, self._seen, self._id = course, booking.seen, goal.revision.id
        self.in_service = self._seen.served == self._id and bool(
            self._seen.is_fronted(self._id)
            or any(r.live and r.revision == self._id for r in self._seen.replicas)
        )
        """Whether it has served, and has not been suspended since."""

    def trim(self) -> None:
        for role in self.goal.stages:
            self.step.delete |= self._roster(role).surplus()

    def begin(self) -> None:
        """Give each role that has no replica its first."""
        missing = [role for role in self.goal.stages if self._roster(role).is_empty]
        if not missing:
            return
        reserve = self._reserve()
        if batch := self._place(missing, self._old(), reserve, may_stop=self._course.may_stop):
            self.step.batches.append(batch._replace(siblings=None if self.in_service else self.siblings()))
        elif not self.in_service:
            self.step.placed = False
            self.booking.explain(missing, reserve, self._must_keep_vendor(missing))

    def finish(self) -> None:
        for role in self.goal.stages if self.step.placed else ():
            self._fill(role)

    def siblings(self) -> list[Replica]:
        """The revision's replicas that have a node, and will be there after the step as it is so far."""
        return [each for each in self.booking.staying() if each.revision == self._id]

    def lacking(self, role: Role, count: int) -> int:
        """How many more it needs to have `count`, if it wants so many. Outdated ones count."""
        roster = self._roster(role)
        return max(0, min(count, roster.wanted) - roster.count - len(roster.outdated))

    def _roster(self, role: Role) -> Roster:
        return Roster.of(self.goal, role, self.booking, self._course.fallback)

    def _old(self) -> list[Replica]:
        return [each for each in self.booking.staying() if each.revision != self._id]

    def _must_keep_vendor(self, roles: list[Role]) -> bool:
        """Whether their new replicas come of a change or its rollback, and not of a loss or of scaling."""
        if self._course.on_trial and not self.goal.untried.isdisjoint(roles):
            return True
        return bool(self._old()) or any(self._roster(role).outdated for role in roles)

    def _fill(self, role: Role) -> None:
        """Add further replicas as they fit. Old ones that are of use make way only while none is starting."""
        while (roster := self._roster(role)).count < roster.wanted:
            old = self._old()
            retiring = [each for each in old if each.revision != self._seen.served]
            candidates = [*roster.spent, *(retiring if roster.is_starting else [*old, *roster.outdated])]
            if batch := self._place([role], candidates, (), self._course.may_stop, further=True):
                self.step.batches.append(batch)
                continue
            # The room of the old may yet come: once a replica has started, or the revision has taken over.
            if not (old or (roster.is_starting and roster.outdated)):
                self.booking.explain([role], [], self._must_keep_vendor([role]))
            self.step.placed &= roster.is_placed
            return

    def _place(
        self,
        roles: list[Role],
        candidates: Sequence[Replica],
        reserve: Sequence[Hold],
        may_stop: bool,
        further: bool = False,
    ) -> Batch | None:
        """Return a replica of each role, or None. A search that is cut short deletes no old replica."""
        choices = self.booking.unit_choices(roles)
        try:
            for units in choices[:1] if self._must_keep_vendor(roles) else choices:
                if batch := self._search(roles, units, candidates, reserve, may_stop, further):
                    return batch
        except budget.StepLimitError:
            self.booking.give_up(roles)
        return None

    def _search(
        self,
        roles: list[Role],
        units: Sequence[Unit],
        candidates: Sequence[Replica],
        reserve: Sequence[Hold],
        may_stop: bool,
        further: bool,
    ) -> Batch | None:
        """In what is free now; failing that, once draining pods have gone; then some candidates too."""
        booking, revision, staying = self.booking, self.goal.revision, self.booking.staying()
        for holders in dict.fromkeys([tuple(self._seen.replicas), tuple(staying)]):
            if batch := booking.batch(revision, roles, units, holders, reserve):
                return batch
        way = making_way.find(
            self._by_use(candidates, roles),
            self._vital(staying, further),
            lambda gone: booking.fits(units, [each for each in staying if each not in gone], reserve),
        )
        if not way or (further and any(each.revision != self._id for each in way.stopped)):
            # The old revision's last replicas go when it retires, after its gateway.
            return None
        if way.stopped and not may_stop:
            self.step.blocked = troubles.waiting_for_room([each.parts[0].stage for each in way.stopped])
            return None
        survivors = [each for each in staying if each not in way.victims]
        batch = booking.batch(revision, roles, units, survivors, reserve)
        self.step.stops |= bool(way.stopped)
        if any(self._is_retiring(each) and self._seen.is_fronted(each.revision) for each in way.victims):
            return batch and batch._replace(deferred=True)
        return batch and batch._replace(replaces=way.victims)

    def _by_use(self, candidates: Sequence[Replica], roles: list[Role]) -> list[Replica]:
        refused = {stage for stage, _ in self.booking.refused}
        if any(unit.name in refused for role in roles for unit in role.units):
            # What one node refused, the next may too, and nothing that serves is given up for that.
            candidates = [each for each in candidates if not self._serves(each)]
        return sorted(
            dict.fromkeys(candidates), key=lambda r: (not self._serves(r), self._is_retiring(r), r.age)
        )

    def _vital(self, staying: list[Replica], further: bool) -> list[list[Replica]]:
        """The replicas that serve, by role. For a further replica, the old revision keeps even a sick one."""
        groups: dict[tuple[str, str], list[Replica]] = defaultdict(list)
        for each in sorted(staying, key=lambda each: each.age):
            groups[each.revision, each.owner].append(each)
        found = (
            list(filter(self._serves, group))
            or (group if further and revision == self._seen.served != self._id else [])
            for (revision, _), group in groups.items()
        )
        return list(filter(None, found))

    def _serves(self, replica: Replica) -> bool:
        fronted = replica.revision == self._seen.served or self._seen.is_fronted(replica.revision)
        return fronted and not self._is_retiring(replica) and self.booking.hazards.is_up(replica)

    def _is_retiring(self, replica: Replica) -> bool:
        return replica.revision not in (self._id, self._seen.served)

    def _reserve(self) -> list[Hold]:
        """The quota that the revision's first gateway pod will need."""
        revision = self.goal.revision
        if self._seen.of_kind("Deployment", revision.id):
            return []
        pod = gateway.deployment(revision)["spec"]["template"]["spec"]
        return [inventory.Hold("", {}, (), quotas.charge(revision.pipeline.metadata.namespace, pod))]
