"""Keeps the last known good spec at its replica counts, while an edit is being rolled out or is invalid.

A repair takes only capacity that is free or that its own unusable replicas hold, so it never undoes a step of
the rollout. There is one exception. If an invalid edit has interrupted a rollout, the pods of that rollout
are deleted for a repair once they have missed the progress deadline.
"""

from collections.abc import Sequence

from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.health import diagnosis
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.placement import step_budget
from omnistage_operator.rollout.builder import ActionsBuilder
from omnistage_operator.rollout.role_replicas import RoleReplicas


class LastKnownGoodRepair:
    """Adds to a builder the replicas that the last known good spec is missing.

    `target` is the state that is being rolled out, or None if the written spec is invalid.
    """

    def __init__(
        self,
        last_good: DesiredState,
        target: DesiredState | None,
        builder: ActionsBuilder,
        is_preempted: bool,
    ) -> None:
        self._is_preempted = is_preempted
        self._last_good = last_good
        self._target = target
        self._builder = builder
        self._shares_revision = target is not None and target.revision.id == last_good.revision.id
        """Whether the rollout changes only the sizing, so that both specs have the same set of replicas."""

    def delete_surplus(self) -> None:
        """Delete the replicas that neither spec asks for."""
        if self._shares_revision:
            # The rolling update deletes the surplus replicas of this revision.
            return
        for role in self._last_good.roles:
            # A role that was scaled up keeps its replicas if the edit declares that count.
            wanted = self._last_good.replica_count(role)
            target_count = self._target_count(role)
            if target_count is not None:
                wanted = max(wanted, target_count)
            self._builder.actions.delete |= self._classify(role, wanted).surplus()

    def place_first_replicas(self) -> None:
        """Plan a first replica for each role that has none.

        Either all of those replicas are planned, or none.
        """
        if not self._is_needed():
            return
        missing = [role for role in self._last_good.roles if self._replicas_of(role).is_empty]
        if not missing or self._place(missing):
            return
        if not self._target:
            self._builder.actions.placed = self._place(missing, self._abandoned_replicas())

    def place_further_replicas(self) -> None:
        """Bring each role up to its replica count, as far as the replicas fit."""
        if not self._is_needed():
            return
        roles = self._last_good.roles
        has_new_revision = self._target is not None and not self._shares_revision
        missing = [role for role in roles if self._replicas_of(role).is_empty]
        if missing and (has_new_revision or self._is_preempted):
            # With a stage missing, the others would only hold devices that the rollout or the queue needs.
            if not self._target:
                self._builder.record_no_capacity(missing, are_first=True)
            return
        for role in roles:
            self._scale_up(role)

    def _scale_up(self, role: Role) -> None:
        replicas = self._replicas_of(role)
        while replicas.count < replicas.wanted:
            if not self._place([role]):
                if not self._target:
                    self._builder.record_no_capacity([role], are_first=not replicas.is_placed)
                return
            replicas = self._replicas_of(role)

    def _is_needed(self) -> bool:
        """Return whether the last known good spec must be repaired.

        It need not be if it is out of service, as after a suspension, and the target can start.
        """
        builder = self._builder
        target = self._target
        if not target or not builder.actions.placed:
            return True
        if builder.observed.has_active_gateway(self._last_good.revision.id):
            return True
        surviving = builder.surviving_replicas()
        return any(self._last_good.matches(replica) and not target.matches(replica) for replica in surviving)

    def _abandoned_replicas(self) -> list[ObservedReplica]:
        """Return the replicas of an interrupted rollout, unless they serve or still have time to start."""
        builder = self._builder
        last_good = self._last_good
        left = [replica for replica in builder.undeleted_replicas() if not last_good.matches(replica)]
        if any(builder.observed.stages_ready(replica.revision) for replica in left):
            return []
        ages = (builder.node_health.now - replica.created for replica in left if not replica.ready)
        if any(age.total_seconds() < last_good.deadline_seconds for age in ages):
            return []
        return [replica for replica in left if replica.revision != last_good.revision.id or not replica.ready]

    def _target_role(self, role: Role) -> Role | None:
        """Return the target's role of the same name, if there is one."""
        target_roles = self._target.roles if self._target else []
        return next((target_role for target_role in target_roles if target_role.name == role.name), None)

    def _target_count(self, role: Role) -> int | None:
        target_role = self._target_role(role)
        return self._target.replica_count(target_role) if self._target and target_role else None

    def _is_woken_by_target(self, role: Role) -> bool:
        """Return whether the role was scaled to zero, and has a count only because the edit forbids zero.

        In that case only the target's replicas start, unless they do not fit or are failing. There is one
        more exception: a request that waits in the old gateway cannot use the replicas of a new revision, so
        the old replicas start for it.
        """
        builder = self._builder
        target = self._target
        if not target or not role.can_scale_to_zero:
            return False
        if any(self._last_good.is_current(replica, role) for replica in builder.undeleted_replicas()):
            return False
        has_waiting_request = (
            self._last_good.revision.id in builder.observed.gateway_health.with_waiting_requests
        )
        if has_waiting_request and not self._shares_revision:
            return False
        target_role = self._target_role(role)
        if target_role is None or target_role.can_scale_to_zero:
            return False
        replicas = (*builder.surviving_replicas(), *builder.actions.planned_replicas)
        starting = [replica for replica in replicas if target.is_current(replica, target_role)]
        return any(not diagnosis.is_failing(replica) for replica in starting)

    def _replicas_of(self, role: Role) -> RoleReplicas:
        """Return the role's replicas, with the count that a repair brings them up to."""
        if self._is_woken_by_target(role):
            return self._classify(role, 0)
        wanted = self._last_good.replica_count(role)
        target_count = self._target_count(role)
        if self._shares_revision and target_count is not None:
            wanted = min(wanted, target_count)
        return self._classify(role, wanted)

    def _classify(self, role: Role, wanted: int) -> RoleReplicas:
        """Sort the role's replicas that run the last known good spec.

        Each replica of the role that has another sizing lowers `wanted` by one, but only once it is ready.
        """
        last_good = self._last_good
        node_health = self._builder.node_health
        own = []
        for replica in self._builder.undeleted_replicas():
            if not last_good.belongs_to(replica, role):
                continue
            if last_good.is_current(replica, role):
                own.append(replica)
            elif node_health.is_up(replica) and not node_health.must_move(replica):
                wanted -= 1
        return RoleReplicas.classify(own, max(0, wanted), last_good, role, self._builder)

    def _place(self, roles: list[Role], victims: Sequence[ObservedReplica] = ()) -> bool:
        """Add a batch with one replica of each role, and return whether it fits."""
        builder = self._builder
        # The devices that a rollout has taken are freed if it fails, so they are no reason to change vendor.
        replicas = (*builder.undeleted_replicas(), *builder.actions.planned_replicas)
        keep_vendor = not all(map(self._last_good.matches, replicas))
        choices = builder.unit_choices(roles, keep_vendor)
        try:
            return any(self._place_units(roles, units, victims) for units in choices)
        except step_budget.StepLimitError:
            builder.record_step_limit(roles)
            return False

    def _place_units(
        self, roles: list[Role], units: Sequence[PlacementUnit], victims: Sequence[ObservedReplica]
    ) -> bool:
        """Add a batch for these units, and return whether they fit.

        The first attempt uses only free capacity. The second also uses the capacity of draining pods, and the
        third also uses that of the victims.

        The last of the roles' unusable replicas is added to the victims.
        """
        builder = self._builder
        undeleted = builder.undeleted_replicas()
        surviving = builder.surviving_replicas()
        unusable = [replica for role in roles for replica in self._replicas_of(role).unusable]
        unusable = [replica for replica in unusable if replica in surviving]
        victims = [*victims, *unusable[-1:]]
        attempts: list[tuple[Sequence[ObservedReplica], Sequence[ObservedReplica]]] = [
            (builder.observed.replicas, []),
            (undeleted, []),
            ([replica for replica in undeleted if replica not in victims], victims),
        ]
        for beside, replaces in attempts:
            batch = builder.place(self._last_good.revision, roles, units, beside)
            if batch:
                builder.actions.batches.append(batch._replace(replaces=replaces, is_repair=True))
                return True
        return False
