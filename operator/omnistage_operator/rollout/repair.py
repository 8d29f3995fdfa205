"""Keeps the spec that last served at strength, while another is on trial or the written one is invalid.

It takes only room that is free, or that its own lost pods hold, so it never undoes a step of the trial.
The pods of a change that an invalid edit has cut short make way too, once they are past hope.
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
    """Adds to a booking the replicas that the spec that last served is missing."""

    def __init__(self, last_good: DesiredState, trial: DesiredState | None, builder: ActionsBuilder) -> None:
        self._desired, self._trial, self._builder = last_good, trial, builder
        self._shared = trial if trial and trial.revision.id == last_good.revision.id else None
        """A trial of new sizing has the same replicas, and is the one to trim them."""

    def trim(self) -> None:
        """A role that was scaled keeps its replicas, if the trial has made that count its own."""
        for role in self._desired.roles if not self._shared else ():
            wanted = max([self._desired.replica_count(role), *self._on_trial(role)])
            self._builder.actions.delete |= self._roster(role, wanted).surplus()

    def begin(self) -> None:
        """Give a replica to each role that has none, before the trial's further ones take the room."""
        if not self._is_needed():
            return
        missing = [role for role in self._desired.roles if self._roster(role).is_empty]
        if missing and not self._place(missing) and not self._trial:
            self._builder.actions.placed = self._place(missing, self._hopeless())

    def finish(self) -> None:
        roles = self._desired.roles if self._is_needed() else ()
        # With a stage still missing, the rest would hold devices that the trial is about to need.
        if self._trial and not self._shared and any(self._roster(role).is_empty for role in roles):
            return
        for role in roles:
            while (roster := self._roster(role)).count < roster.wanted:
                if not self._place([role]):
                    if not self._trial:
                        self._builder.explain([role], [])
                    break

    def _is_needed(self) -> bool:
        """Not if it is out of service, as after a suspension, while the trial can start in its place."""
        observed, trial = self._builder.observed, self._trial
        if (
            not trial
            or not self._builder.actions.placed
            or observed.has_active_gateway(self._desired.revision.id)
        ):
            return True
        return any(
            self._desired.matches(each) and not trial.matches(each) for each in self._builder.staying()
        )

    def _hopeless(self) -> list[ObservedReplica]:
        """What is left of a change, unless that serves, or still has time to start."""
        desired, observed, node_health = self._desired, self._builder.observed, self._builder.node_health
        left = [each for each in self._builder.standing() if not desired.matches(each)]
        starting = (each for each in left if not each.ready)
        if any(observed.stages_ready(each.revision) for each in left) or any(
            (node_health.now - each.created).total_seconds() < desired.deadline_seconds for each in starting
        ):
            return []
        return [each for each in left if each.revision != desired.revision.id or not each.ready]

    def _on_trial(self, role: Role) -> list[int]:
        """How many replicas the trial wants of that role, if it has it."""
        trial = self._trial
        return [trial.replica_count(each) for each in trial.roles if each.name == role.name] if trial else []

    def _is_woken_by_trial(self, role: Role) -> bool:
        """Whether the role is asleep, and has a count only because the trial does not let it sleep.

        Then the trial's replicas are the ones to start, unless they have no place or are failing. Those of
        another revision are also of no use to a request that the old gateway holds.
        """
        trial, builder = self._trial, self._builder
        if (
            not trial
            or not role.can_scale_to_zero
            or any(self._desired.is_current(r, role) for r in builder.standing())
        ):
            return False
        if not self._shared and self._desired.revision.id in builder.observed.gateway_health.awaited:
            return False
        successor = next((each for each in trial.roles if each.name == role.name), None)
        if successor is None or successor.can_scale_to_zero:
            return False
        starting = [
            r
            for r in (*builder.staying(), *builder.actions.planned_replicas)
            if trial.is_current(r, successor)
        ]
        return not all(map(diagnosis.is_failing, starting))

    def _roster(self, role: Role, wanted: int | None = None) -> RoleReplicas:
        """Replicas of another sizing count only once they are ready."""
        desired, builder = self._desired, self._builder
        if wanted is None and self._is_woken_by_trial(role):
            wanted = 0
        elif wanted is None:
            wanted = min([desired.replica_count(role), *(self._on_trial(role) if self._shared else ())])
        own = [each for each in builder.standing() if desired.belongs_to(each, role)]
        others = [each for each in own if not desired.is_current(each, role)]
        relieved = sum(
            builder.node_health.is_up(each) and not builder.node_health.must_move(each) for each in others
        )
        own = [each for each in own if each not in others]
        return RoleReplicas.among(own, max(0, wanted - relieved), desired, role, builder, None)

    def _place(self, roles: list[Role], victims: Sequence[ObservedReplica] = ()) -> bool:
        builder = self._builder
        choices = builder.unit_choices(roles)
        # Devices that a change has taken come back if it fails, so they are no reason to change vendor.
        if not all(map(self._desired.matches, (*builder.standing(), *builder.actions.planned_replicas))):
            choices = choices[:1]
        try:
            return any(self._search(roles, units, victims) for units in choices)
        except step_budget.StepLimitError:
            builder.give_up(roles)
            return False

    def _search(
        self, roles: list[Role], units: Sequence[PlacementUnit], victims: Sequence[ObservedReplica]
    ) -> bool:
        builder = self._builder
        standing = builder.standing()
        spent = [each for role in roles for each in self._roster(role).spent if each in builder.staying()]
        victims = [*victims, *spent[-1:]]
        for holders, replaces in (
            (builder.observed.replicas, []),
            (standing, []),
            ([each for each in standing if each not in victims], victims),
        ):
            if batch := builder.batch(self._desired.revision, roles, units, holders, ()):
                builder.actions.batches.append(batch._replace(replaces=replaces, is_repair=True))
                return True
        return False
