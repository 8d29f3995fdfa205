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

from omnistage_operator import issues
from omnistage_operator.capacity import quotas, usage
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.placement import step_budget
from omnistage_operator.rollout import victim_selection
from omnistage_operator.rollout.actions import ReplicaBatch
from omnistage_operator.rollout.builder import ActionsBuilder
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.role_replicas import RoleReplicas


class RollingUpdate:
    """Adds to a booking the replicas that bring one goal nearer."""

    def __init__(self, desired: DesiredState, specs: EffectiveSpecs, builder: ActionsBuilder) -> None:
        self.desired, self.builder, self.actions = desired, builder, builder.actions
        self._specs, self._observed, self._id = specs, builder.observed, desired.revision.id
        self.in_service = self._observed.served_revision == self._id and bool(
            self._observed.has_active_gateway(self._id)
            or any(r.live and r.revision == self._id for r in self._observed.replicas)
        )
        """Whether it has served, and has not been suspended since."""

    def trim(self) -> None:
        for role in self.desired.roles:
            self.actions.delete |= self._roster(role).surplus()

    def begin(self) -> None:
        """Give each role that has no replica its first."""
        missing = [role for role in self.desired.roles if self._roster(role).is_empty]
        if not missing:
            return
        reserve = self._reserve()
        if batch := self._place(missing, self._old(), reserve, allows_downtime=self._specs.allows_downtime):
            self.actions.batches.append(batch._replace(gang=None if self.in_service else self.siblings()))
        elif not self.in_service:
            self.actions.placed = False
            self.builder.explain(missing, reserve, self._must_keep_vendor(missing))

    def finish(self) -> None:
        for role in self.desired.roles if self.actions.placed else ():
            self._fill(role)

    def siblings(self) -> list[ObservedReplica]:
        """The revision's replicas that have a node, and will be there after the step as it is so far."""
        return [each for each in self.builder.staying() if each.revision == self._id]

    def lacking(self, role: Role, count: int) -> int:
        """How many more it needs to have `count`, if it wants so many. Outdated ones count."""
        roster = self._roster(role)
        return max(0, min(count, roster.wanted) - roster.count - len(roster.outdated))

    def _roster(self, role: Role) -> RoleReplicas:
        return RoleReplicas.of(self.desired, role, self.builder, self._specs.last_good)

    def _old(self) -> list[ObservedReplica]:
        return [each for each in self.builder.staying() if each.revision != self._id]

    def _must_keep_vendor(self, roles: list[Role]) -> bool:
        """Whether their new replicas come of a change or its rollback, and not of a loss or of scaling."""
        if self._specs.is_rolling_out and not self.desired.unverified.isdisjoint(roles):
            return True
        return bool(self._old()) or any(self._roster(role).outdated for role in roles)

    def _fill(self, role: Role) -> None:
        """Add further replicas as they fit. Old ones that are of use make way only while none is starting."""
        while (roster := self._roster(role)).count < roster.wanted:
            old = self._old()
            retiring = [each for each in old if each.revision != self._observed.served_revision]
            candidates = [*roster.spent, *(retiring if roster.is_starting else [*old, *roster.outdated])]
            if batch := self._place([role], candidates, (), self._specs.allows_downtime, further=True):
                self.actions.batches.append(batch)
                continue
            # The room of the old may yet come: once a replica has started, or the revision has taken over.
            if not (old or (roster.is_starting and roster.outdated)):
                self.builder.explain([role], [], self._must_keep_vendor([role]))
            self.actions.placed &= roster.is_placed
            return

    def _place(
        self,
        roles: list[Role],
        candidates: Sequence[ObservedReplica],
        reserve: Sequence[Reservation],
        allows_downtime: bool,
        further: bool = False,
    ) -> ReplicaBatch | None:
        """Return a replica of each role, or None. A search that is cut short deletes no old replica."""
        choices = self.builder.unit_choices(roles)
        try:
            for units in choices[:1] if self._must_keep_vendor(roles) else choices:
                if batch := self._search(roles, units, candidates, reserve, allows_downtime, further):
                    return batch
        except step_budget.StepLimitError:
            self.builder.give_up(roles)
        return None

    def _search(
        self,
        roles: list[Role],
        units: Sequence[PlacementUnit],
        candidates: Sequence[ObservedReplica],
        reserve: Sequence[Reservation],
        allows_downtime: bool,
        further: bool,
    ) -> ReplicaBatch | None:
        """In what is free now; failing that, once draining pods have gone; then some candidates too."""
        builder, revision, staying = self.builder, self.desired.revision, self.builder.staying()
        for holders in dict.fromkeys([tuple(self._observed.replicas), tuple(staying)]):
            if batch := builder.batch(revision, roles, units, holders, reserve):
                return batch
        way = victim_selection.select_victims(
            self._by_use(candidates, roles),
            self._vital(staying, further),
            lambda gone: builder.fits(units, [each for each in staying if each not in gone], reserve),
        )
        if not way or (further and any(each.revision != self._id for each in way.stopped)):
            # The old revision's last replicas go when it retires, after its gateway.
            return None
        if way.stopped and not allows_downtime:
            self.actions.blocked = issues.waiting_for_capacity([each.parts[0].stage for each in way.stopped])
            return None
        survivors = [each for each in staying if each not in way.victims]
        batch = builder.batch(revision, roles, units, survivors, reserve)
        self.actions.causes_downtime |= bool(way.stopped)
        if any(
            self._is_retiring(each) and self._observed.has_active_gateway(each.revision)
            for each in way.victims
        ):
            return batch and batch._replace(deferred=True)
        return batch and batch._replace(replaces=way.victims)

    def _by_use(self, candidates: Sequence[ObservedReplica], roles: list[Role]) -> list[ObservedReplica]:
        rejections = {stage for stage, _ in self.builder.rejections}
        if any(unit.name in rejections for role in roles for unit in role.units):
            # What one node refused, the next may too, and nothing that serves is given up for that.
            candidates = [each for each in candidates if not self._serves(each)]
        return sorted(
            dict.fromkeys(candidates), key=lambda r: (not self._serves(r), self._is_retiring(r), r.age)
        )

    def _vital(self, staying: list[ObservedReplica], further: bool) -> list[list[ObservedReplica]]:
        """The replicas that serve, by role. For a further replica, the old revision keeps even a sick one."""
        groups: dict[tuple[str, str], list[ObservedReplica]] = defaultdict(list)
        for each in sorted(staying, key=lambda each: each.age):
            groups[each.revision, each.owner].append(each)
        found = (
            list(filter(self._serves, group))
            or (group if further and revision == self._observed.served_revision != self._id else [])
            for (revision, _), group in groups.items()
        )
        return list(filter(None, found))

    def _serves(self, replica: ObservedReplica) -> bool:
        fronted = replica.revision == self._observed.served_revision or self._observed.has_active_gateway(
            replica.revision
        )
        return fronted and not self._is_retiring(replica) and self.builder.node_health.is_up(replica)

    def _is_retiring(self, replica: ObservedReplica) -> bool:
        return replica.revision not in (self._id, self._observed.served_revision)

    def _reserve(self) -> list[Reservation]:
        """The quota that the revision's first gateway pod will need."""
        revision = self.desired.revision
        if self._observed.of_kind("Deployment", revision.id):
            return []
        pod = gateway.deployment(revision)["spec"]["template"]["spec"]
        return [usage.Reservation("", {}, (), quotas.pod_charge(revision.pipeline.metadata.namespace, pod))]
