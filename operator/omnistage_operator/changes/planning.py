"""The step that one pass takes: for the first arrangement that fits, and for the spec that last served."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.changes import provisioning
from omnistage_operator.changes.booking import Booking
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.healing import Healing
from omnistage_operator.changes.rollout import Rollout
from omnistage_operator.changes.steps import Step
from omnistage_operator.health.hazards import Hazards
from omnistage_operator.observed import Observed, Replica
from omnistage_operator.placing import budget, fit
from omnistage_operator.settings import Settings
from omnistage_operator.wanted.goals import Goal


class Plan(NamedTuple):
    """The goal that a pass works toward, and the step that it takes."""

    planner: "Planner"
    room: Inventory
    goal: Goal
    step: Step
    alternatives: list[Step]
    """For the other arrangements, none of which fits either."""

    @property
    def fallback(self) -> Goal | None:
        """The spec that last served, if it is not the goal."""
        fallback = self.planner.course.fallback
        return None if fallback is self.goal else fallback

    @property
    def hazards(self) -> Hazards:
        return self.planner.hazards(self.room)


@dataclass(frozen=True)
class Planner:
    """Holds all that a plan depends on but the room, so that a waiting pipeline is cheap to try again."""

    course: Course
    settings: Settings
    seen: Observed
    now: datetime
    refused: fit.Refused = field(default_factory=dict)
    doomed: Mapping[Replica, str] = field(default_factory=dict)
    paused: Set[frozenset[str]] = frozenset()
    """The keys of batches that the API server has lately refused."""

    def plan(self, room: Inventory) -> Plan:
        """Return the next step, found within the step limit. Raises SearchCancelledError if cancelled."""
        with budget.limited(budget.plan_steps(len(room.nodes))):
            return self._plan(room)

    def _plan(self, room: Inventory) -> Plan:
        course, first = self.course, self.course.known[0]
        if course.suspended:
            return Plan(self, room, first, Step(), [])
        others = room.without((first.revision.pipeline.metadata.namespace, first.revision.name()))
        if not course.goals:
            _in_turn([Healing(first, None, booking := self._booking(others))])
            return Plan(self, room, first, booking.step, [])
        tried = []
        for goal in course.goals:
            tried.append(self._roll(goal, others))
            if tried[-1].step.placed:
                tried = tried[-1:]
                break
        # An arrangement that only waits for the old pods' devices is nearer to running than one with none.
        tried.sort(key=lambda rollout: rollout.step.blocked is None)
        planner = self
        if len(tried) > 1:
            planner = replace(self, course=course._replace(goals=[rollout.goal for rollout in tried]))
        provisioning.complete(tried[0], self.seen, self.now)
        return Plan(planner, room, tried[0].goal, tried[0].step, [each.step for each in tried[1:]])

    def hazards(self, room: Inventory) -> Hazards:
        placement = self.course.known[0].revision.pipeline.spec.placement
        return Hazards(room.nodes, placement.lost_node_seconds, self.now)

    def _booking(self, others: Inventory) -> Booking:
        hazards = self.hazards(others)
        return Booking(
            self.seen, others, hazards, self.refused, self.doomed, self.paused, self.course.vendors
        )

    def _roll(self, goal: Goal, others: Inventory) -> Rollout:
        booking, fallback = self._booking(others), self.course.fallback
        rollout = Rollout(goal, self.course, booking)
        healing = [Healing(fallback, goal, booking)] if fallback and fallback is not goal else []
        _in_turn([rollout, *healing])
        return rollout


def _in_turn(parties: list[Rollout | Healing]) -> None:
    """What goes anyway is known before any replica is counted on, and first replicas precede further ones."""
    for party in parties:
        party.trim()
    for phase in (*(party.begin for party in parties), *(party.finish for party in parties)):
        # With half of the steps that are left, so that a hard search cannot keep the other spec from healing.
        with budget.limited(budget.remaining() / 2):
            phase()
