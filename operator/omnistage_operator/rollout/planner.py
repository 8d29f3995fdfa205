"""The step that one pass takes: for the first arrangement that fits, and for the spec that last served."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.health.node_health import NodeHealth
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.placement import filters, step_budget
from omnistage_operator.rollout import provisioning
from omnistage_operator.rollout.actions import Actions
from omnistage_operator.rollout.builder import ActionsBuilder
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.repair import LastKnownGoodRepair
from omnistage_operator.rollout.update import RollingUpdate
from omnistage_operator.settings import Settings


class Plan(NamedTuple):
    """The goal that a pass works toward, and the step that it takes."""

    planner: "Planner"
    inventory: Inventory
    desired: DesiredState
    actions: Actions
    alternatives: list[Actions]
    """For the other arrangements, none of which fits either."""

    @property
    def specs(self) -> EffectiveSpecs:
        return self.planner.specs

    @property
    def observed(self) -> ObservedState:
        return self.planner.observed

    @property
    def now(self) -> datetime:
        return self.planner.now

    @property
    def last_good(self) -> DesiredState | None:
        """The spec that last served, if it is not the goal."""
        last_good = self.planner.specs.last_good
        return None if last_good is self.desired else last_good

    @property
    def node_health(self) -> NodeHealth:
        return self.planner.node_health(self.inventory)


@dataclass(frozen=True)
class Planner:
    """Holds all that a plan depends on but the room, so that a waiting pipeline is cheap to try again."""

    specs: EffectiveSpecs
    settings: Settings
    observed: ObservedState
    now: datetime
    rejections: filters.Rejections = field(default_factory=dict)
    to_delete: Mapping[ObservedReplica, str] = field(default_factory=dict)
    paused: Set[frozenset[str]] = frozenset()
    """The keys of batches that the API server has lately refused."""

    def plan(self, inventory: Inventory) -> Plan:
        """Return the next step, found within the step limit. Raises SearchCancelledError if cancelled."""
        with step_budget.limited(step_budget.plan_steps(len(inventory.nodes))):
            return self._plan(inventory)

    def _plan(self, inventory: Inventory) -> Plan:
        specs, first = self.specs, self.specs.buildable[0]
        if specs.suspended:
            return Plan(self, inventory, first, Actions(), [])
        others = inventory.without_pipeline(
            (first.revision.pipeline.metadata.namespace, first.revision.name())
        )
        if not specs.desired_states:
            _in_turn([LastKnownGoodRepair(first, None, builder := self._builder(others))])
            return Plan(self, inventory, first, builder.actions, [])
        tried = []
        for desired in specs.desired_states:
            tried.append(self._roll(desired, others))
            if tried[-1].actions.placed:
                tried = tried[-1:]
                break
        # An arrangement that only waits for the old pods' devices is nearer to running than one with none.
        tried.sort(key=lambda rollout: rollout.actions.blocked is None)
        planner = self
        if len(tried) > 1:
            planner = replace(
                self, specs=specs._replace(desired_states=[rollout.desired for rollout in tried])
            )
        provisioning.handle_unplaced(tried[0], self.observed, self.now)
        return Plan(
            planner, inventory, tried[0].desired, tried[0].actions, [each.actions for each in tried[1:]]
        )

    def node_health(self, inventory: Inventory) -> NodeHealth:
        placement = self.specs.buildable[0].revision.pipeline.spec.placement
        return NodeHealth(inventory.nodes, placement.lost_node_seconds, self.now)

    def _builder(self, others: Inventory) -> ActionsBuilder:
        node_health = self.node_health(others)
        return ActionsBuilder(
            self.observed,
            others,
            node_health,
            self.rejections,
            self.to_delete,
            self.paused,
            self.specs.vendors,
        )

    def _roll(self, desired: DesiredState, others: Inventory) -> RollingUpdate:
        builder, last_good = self._builder(others), self.specs.last_good
        rollout = RollingUpdate(desired, self.specs, builder)
        healing = (
            [LastKnownGoodRepair(last_good, desired, builder)]
            if last_good and last_good is not desired
            else []
        )
        _in_turn([rollout, *healing])
        return rollout


def _in_turn(parties: list[RollingUpdate | LastKnownGoodRepair]) -> None:
    """What goes anyway is known before any replica is counted on, and first replicas precede further ones."""
    for party in parties:
        party.trim()
    for phase in (*(party.begin for party in parties), *(party.finish for party in parties)):
        # With half of the steps that are left, so that a hard search cannot keep the other spec from healing.
        with step_budget.limited(step_budget.remaining() / 2):
            phase()
