"""Plans one reconcile of one pipeline: which replicas to delete, and which to create on which nodes.

A plan is a pure function of the specs in force, the observed children and the free capacity. It is only the
next step of a rollout. The controller carries it out, and plans again when the cluster has changed.

1. Each pod layout that the spec allows is tried in turn, until one has capacity for every role.
2. For a layout, `RollingUpdate` moves toward the desired state. During a rollout, `LastKnownGoodRepair` also
   replaces missing replicas of the last known good spec.
3. `provisioning` decides what happens to the replicas that did not fit.
4. `moves` creates the successors of the replicas that the scheduler wants elsewhere.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.health.node_health import NodeHealth
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.placement import filters, step_budget
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout import moves, provisioning
from omnistage_operator.rollout.actions import Actions
from omnistage_operator.rollout.builder import ActionsBuilder
from omnistage_operator.rollout.demands import Demand, Gang
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.repair import LastKnownGoodRepair
from omnistage_operator.rollout.update import RollingUpdate
from omnistage_operator.settings import Settings


class Plan(NamedTuple):
    """The actions of one reconcile, with their inputs and the desired state that they lead to."""

    planner: "Planner"
    inventory: Inventory
    desired: DesiredState
    actions: Actions
    alternatives: Sequence[Actions] = ()
    """If no layout fits, the actions for `specs.desired_states[1:]`. They serve only to explain why."""
    demand: Demand | None = None
    """What the scheduler should find capacity for."""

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
        """The state of the last known good spec, or None if that is the desired state or there is none."""
        last_good = self.specs.last_good
        return None if last_good is self.desired else last_good

    @property
    def node_health(self) -> NodeHealth:
        return self.planner.node_health(self.inventory)


@dataclass(frozen=True)
class Planner:
    """The inputs of a plan except the free capacity, so that a waiting pipeline is cheap to plan again."""

    specs: EffectiveSpecs
    settings: Settings
    observed: ObservedState
    now: datetime
    rejections: filters.Rejections = field(default_factory=dict)
    """The nodes that recently rejected a stage's pod."""
    to_delete: Mapping[ObservedReplica, str] = field(default_factory=dict)
    """The replicas that failed or that their node rejected, each with the reason for deleting it."""
    paused: Set[frozenset[str]] = frozenset()
    """The keys of the batches that the API server recently rejected."""
    destinations: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By uid, the nodes to which the scheduler wants a replica moved."""
    retaining: Set[str] = frozenset()
    """The uids of the replicas that must not be moved yet, because a drain would lose their work."""
    may_provision: bool = True
    """False while the scheduler is freeing capacity for the pipeline, so that no node is added for it."""
    may_preempt: bool = True

    def plan(self, inventory: Inventory) -> Plan:
        """Return the plan that is found within the step limit. Raises SearchCancelledError if cancelled."""
        with step_budget.limited(step_budget.plan_steps(len(inventory.nodes))):
            if self.specs.suspended:
                # `garbage` deletes the pods, after the gateway has drained.
                return Plan(self, inventory, self.specs.buildable[0], Actions())
            if not self.specs.desired_states:
                return self._plan_repair_only(inventory)
            return self._plan_update(inventory)

    def node_health(self, inventory: Inventory) -> NodeHealth:
        """Return the state of the inventory's nodes, judged by this pipeline's `lostNodeSeconds`."""
        placement = self._revision.pipeline.spec.placement
        return NodeHealth(inventory.nodes, placement.lost_node_seconds, self.now)

    @property
    def _revision(self) -> Revision:
        """The first revision in force, for the values that do not depend on the layout."""
        return self.specs.buildable[0].revision

    def _plan_repair_only(self, inventory: Inventory) -> Plan:
        """Return the plan for an invalid spec, which only repairs the last known good spec."""
        last_good = self.specs.buildable[0]
        builder = self._new_builder(last_good, self._without_own_pods(inventory))
        _run_phases([LastKnownGoodRepair(last_good, None, builder, self.specs.is_preempted)])
        demand = self._demand([builder], last_good, in_service=not self.specs.is_preempted)
        return Plan(self, inventory, last_good, builder.actions, demand=demand)

    def _plan_update(self, inventory: Inventory) -> Plan:
        updates = self._try_layouts(self._without_own_pods(inventory))
        chosen, *others = updates
        # Under Kueue, an admission check adds the nodes.
        may_provision = self.may_provision and not self.specs.quota
        provisioning.handle_unplaced(chosen, self.observed, self.now, may_provision)
        if moves.are_allowed(self.specs):
            moves.start(chosen.builder, chosen.desired, self.destinations, self.retaining)
        demand = self._demand([update.builder for update in updates], chosen.desired, chosen.in_service)
        planner = self
        if others:
            reordered = self.specs._replace(desired_states=[update.desired for update in updates])
            planner = replace(self, specs=reordered)
        alternatives = [other.actions for other in others]
        return Plan(planner, inventory, chosen.desired, chosen.actions, alternatives, demand)

    def _demand(
        self, builders: Sequence[ActionsBuilder], desired: DesiredState, in_service: bool
    ) -> Demand | None:
        """Return the demand of a plan. `builders` has one for each layout, with the chosen one first."""
        actions = builders[0].actions
        if not actions.lacking or (not in_service and gateway.pod_template(self._revision).rejections):
            return None
        surviving = builders[0].surviving_replicas()
        outdated = [replica for replica in surviving if not desired.role_of(replica)]
        is_losing_node = any(map(builders[0].node_health.must_move, surviving))
        return Demand(
            gangs=[gang for builder in builders for gang in _gangs(builder)],
            rejections=self.rejections,
            restores_service=in_service and (is_losing_node or not actions.placed),
            may_preempt=self.may_preempt,
            waits_for_new_nodes=actions.has_unpinned_pods,
            outdated_nodes={part.node for replica in outdated for part in replica.parts},
        )

    def _try_layouts(self, inventory: Inventory) -> list[RollingUpdate]:
        """Return the update for the first layout that fits. If none does, return them all, best first."""
        unplaced = []
        for desired in self.specs.desired_states:
            update = self._try_layout(desired, inventory)
            if update.actions.placed:
                return [update]
            unplaced.append(update)
        # A layout that only waits for the old pods' devices is closer to running than a layout that has no
        # capacity at all. One that Kueue has admitted is the only one that can run.
        return sorted(
            unplaced, key=lambda update: (not update.actions.quota_needs.kept, update.actions.blocked is None)
        )

    def _try_layout(self, desired: DesiredState, inventory: Inventory) -> RollingUpdate:
        builder = self._new_builder(desired, inventory)
        update = RollingUpdate(desired, self.specs, builder)
        last_good = self.specs.last_good
        if last_good and last_good is not desired:
            _run_phases([update, LastKnownGoodRepair(last_good, desired, builder, self.specs.is_preempted)])
        else:
            _run_phases([update])
        return update

    def _without_own_pods(self, inventory: Inventory) -> Inventory:
        revision = self._revision
        return inventory.without_pipeline((revision.pipeline.metadata.namespace, revision.name()))

    def _new_builder(self, desired: DesiredState, inventory: Inventory) -> ActionsBuilder:
        builder = ActionsBuilder(
            observed=self.observed,
            inventory=inventory,
            node_health=self.node_health(inventory),
            rejections=self.rejections,
            to_delete=self.to_delete,
            paused=self.paused,
            vendors_in_use=self.specs.vendors,
            quota=self.specs.quota,
        )
        moves.finish(builder, desired, self.retaining)
        return builder


def _gangs(builder: ActionsBuilder) -> list[Gang]:
    """Return the missing first replicas as one gang. If there are none, each further replica is a gang."""
    actions = builder.actions
    kept = [reservation for replica in builder.surviving_replicas() for reservation in replica.reservations]
    kept += actions.reservations
    first = [replicas for replicas in actions.lacking if replicas.are_first]
    if not first:
        return [Gang(replicas.units, kept) for replicas in actions.lacking]
    units = [unit for replicas in first for unit in replicas.units]
    return [Gang(units, [*kept, *first[0].gateway_quota])]


def _run_phases(spec_planners: Sequence[RollingUpdate | LastKnownGoodRepair]) -> None:
    """Run the three phases of planning, each for every spec in force before the next phase starts.

    So no spec relies on a replica that another spec deletes, and every role gets its first replica before any
    role gets a second. A search may use half of the remaining steps, so that a hard search leaves steps for
    the other spec.
    """
    for spec_planner in spec_planners:
        spec_planner.delete_surplus()
    for spec_planner in spec_planners:
        with step_budget.limited(step_budget.remaining() / 2):
            spec_planner.place_first_replicas()
    for spec_planner in spec_planners:
        with step_budget.limited(step_budget.remaining() / 2):
            spec_planner.place_further_replicas()
