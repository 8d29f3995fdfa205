"""Keeps the spec that last served at strength, while another is on trial or the written one is invalid.

It takes only room that is free, or that its own lost pods hold, so it never undoes a step of the trial.
The pods of a change that an invalid edit has cut short make way too, once they are past hope.
"""

from collections.abc import Sequence

from omnistage_operator.changes.booking import Booking
from omnistage_operator.changes.rosters import Roster
from omnistage_operator.health import diagnosis
from omnistage_operator.observed import Replica
from omnistage_operator.placing import budget
from omnistage_operator.wanted.goals import Goal
from omnistage_operator.wanted.roles import Role
from omnistage_operator.wanted.units import Unit


class Healing:
    """Adds to a booking the replicas that the spec that last served is missing."""

    def __init__(self, fallback: Goal, trial: Goal | None, booking: Booking) -> None:
        self._goal, self._trial, self._booking = fallback, trial, booking
        self._shared = trial if trial and trial.revision.id == fallback.revision.id else None
        """A trial of new sizing has the same replicas, and is the one to trim them."""

    def trim(self) -> None:
        """A role that was scaled keeps its replicas, if the trial has made that count its own."""
        for role in self._goal.stages if not self._shared else ():
            wanted = max([self._goal.wanted(role), *self._on_trial(role)])
            self._booking.step.delete |= self._roster(role, wanted).surplus()

    def begin(self) -> None:
        """Give a replica to each role that has none, before the trial's further ones take the room."""
        if not self._is_needed():
            return
        missing = [role for role in self._goal.stages if self._roster(role).is_empty]
        if missing and not self._place(missing) and not self._trial:
            self._booking.step.placed = self._place(missing, self._hopeless())

    def finish(self) -> None:
        roles = self._goal.stages if self._is_needed() else ()
        # With a stage still missing, the rest would hold devices that the trial is about to need.
        if self._trial and not self._shared and any(self._roster(role).is_empty for role in roles):
            return
        for role in roles:
            while (roster := self._roster(role)).count < roster.wanted:
                if not self._place([role]):
                    if not self._trial:
                        self._booking.explain([role], [])
                    break

    def _is_needed(self) -> bool:
        """Not if it is out of service, as after a suspension, while the trial can start in its place."""
        seen, trial = self._booking.seen, self._trial
        if not trial or not self._booking.step.placed or seen.is_fronted(self._goal.revision.id):
            return True
        return any(self._goal.wants(each) and not trial.wants(each) for each in self._booking.staying())

    def _hopeless(self) -> list[Replica]:
        """What is left of a change, unless that serves, or still has time to start."""
        goal, seen, hazards = self._goal, self._booking.seen, self._booking.hazards
        left = [each for each in self._booking.standing() if not goal.wants(each)]
        starting = (each for each in left if not each.ready)
        if any(seen.is_staffed(each.revision) for each in left) or any(
            (hazards.now - each.created).total_seconds() < goal.deadline_seconds for each in starting
        ):
            return []
        return [each for each in left if each.revision != goal.revision.id or not each.ready]

    def _on_trial(self, role: Role) -> list[int]:
        """How many replicas the trial wants of that role, if it has it."""
        trial = self._trial
        return [trial.wanted(each) for each in trial.stages if each.name == role.name] if trial else []

    def _is_woken_by_trial(self, role: Role) -> bool:
        """Whether the role is asleep, and has a count only because the trial does not let it sleep.

        Then the trial's replicas are the ones to start, unless they have no place or are failing. Those of
        another revision are also of no use to a request that the old gateway holds.
        """
        trial, booking = self._trial, self._booking
        if not trial or not role.may_sleep or any(self._goal.is_current(r, role) for r in booking.standing()):
            return False
        if not self._shared and self._goal.revision.id in booking.seen.gateway_health.awaited:
            return False
        successor = next((each for each in trial.stages if each.name == role.name), None)
        if successor is None or successor.may_sleep:
            return False
        starting = [r for r in (*booking.staying(), *booking.step.replicas) if trial.is_current(r, successor)]
        return not all(map(diagnosis.is_failing, starting))

    def _roster(self, role: Role, wanted: int | None = None) -> Roster:
        """Replicas of another sizing count only once they are ready."""
        goal, booking = self._goal, self._booking
        if wanted is None and self._is_woken_by_trial(role):
            wanted = 0
        elif wanted is None:
            wanted = min([goal.wanted(role), *(self._on_trial(role) if self._shared else ())])
        own = [each for each in booking.standing() if goal.has(each, role)]
        others = [each for each in own if not goal.is_current(each, role)]
        relieved = sum(booking.hazards.is_up(each) and not booking.hazards.must_move(each) for each in others)
        own = [each for each in own if each not in others]
        return Roster.among(own, max(0, wanted - relieved), goal, role, booking, None)

    def _place(self, roles: list[Role], victims: Sequence[Replica] = ()) -> bool:
        booking = self._booking
        choices = booking.unit_choices(roles)
        # Devices that a change has taken come back if it fails, so they are no reason to change vendor.
        if not all(map(self._goal.wants, (*booking.standing(), *booking.step.replicas))):
            choices = choices[:1]
        try:
            return any(self._search(roles, units, victims) for units in choices)
        except budget.StepLimitError:
            booking.give_up(roles)
            return False

    def _search(self, roles: list[Role], units: Sequence[Unit], victims: Sequence[Replica]) -> bool:
        booking = self._booking
        standing = booking.standing()
        spent = [each for role in roles for each in self._roster(role).spent if each in booking.staying()]
        victims = [*victims, *spent[-1:]]
        for holders, replaces in (
            (booking.seen.replicas, []),
            (standing, []),
            ([each for each in standing if each not in victims], victims),
        ):
            if batch := booking.batch(self._goal.revision, roles, units, holders, ()):
                booking.step.batches.append(batch._replace(replaces=replaces, heals=True))
                return True
        return False
