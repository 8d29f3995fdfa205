"""Books room for new replicas in one step, to which the spec on trial and the one that serves both add."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence, Set

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import names
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.health.node_health import NodeHealth
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import replicas
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.placement import explanation, filters, gang, step_budget
from omnistage_operator.placement.scoring import Neighbour
from omnistage_operator.podspec import runtimes
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout import node_affinity, vendors
from omnistage_operator.rollout.actions import REPLACED, Actions, NewReplica, ReplicaBatch
from omnistage_operator.rollout.vendors import Vendors

_SEARCH_LIMIT = Issue(
    Reason.SEARCH_LIMIT,
    "Placement reached its step limit, so it is not known whether the remaining pods fit. It tries again "
    "when capacity changes. Free more devices, or narrow the choice with spec.placement.accelerators.",
)
_UNEXPLAINED = Issue(
    Reason.NO_ROOM, "The stages do not fit. The search for the cause reached its step limit."
)


class ActionsBuilder:
    """A step that is being planned, and the capacity left. Its searches may raise StepLimitError."""

    def __init__(
        self,
        observed: ObservedState,
        others: Inventory,
        node_health: NodeHealth,
        rejections: filters.Rejections,
        to_delete: Mapping[ObservedReplica, str],
        paused: Set[frozenset[str]],
        in_use: Vendors,
    ) -> None:
        """`others` lacks this pipeline's holds, and the `doomed` must go, each for its reason."""
        self.observed, self.others, self.node_health, self.rejections = (
            observed,
            others,
            node_health,
            rejections,
        )
        self._paused, self._names = paused, {each.name for each in observed.replicas}
        self._restricted = functools.cache(lambda unit: vendors.restricted(unit, in_use))
        self._given_up: set[Role] = set()
        broken = {each: "a pod of its replica is gone" for each in observed.replicas if each.broken}
        # Left by a pass that was cut short between creating a successor and deleting its forerunner.
        promised = {uid for each in observed.replicas if each.live for uid in each.replaces}
        replaced = (each for each in observed.replicas if each.live and each.uid in promised)
        self.actions = Actions(delete=broken | dict.fromkeys(replaced, REPLACED) | dict(to_delete))

    def standing(self) -> list[ObservedReplica]:
        """The replicas that have a node, and that the step does not begin by deleting."""
        return [r for r in self.observed.replicas if r.live and r.placed and r not in self.actions.delete]

    def staying(self) -> list[ObservedReplica]:
        """Those of them that make way for no new one."""
        gone = {each for batch in self.actions.active_batches for each in batch.replaces}
        return [each for each in self.standing() if each not in gone]

    def units(self, roles: Sequence[Role], keep_vendor: bool) -> list[PlacementUnit]:
        """Return what a replica of each role needs, and with `keep_vendor` only on the vendors in use."""
        units = [unit for role in roles for unit in role.units]
        return [self._restricted(unit) for unit in units] if keep_vendor else units

    def unit_choices(self, roles: Sequence[Role]) -> list[list[PlacementUnit]]:
        """Return the roles' units on the vendors in use, and then on all, if that is a wider choice."""
        kept, unrestricted = self.units(roles, keep_vendor=True), self.units(roles, keep_vendor=False)
        return [kept] if kept == unrestricted else [kept, unrestricted]

    def fits(
        self,
        units: Sequence[PlacementUnit],
        holders: Collection[ObservedReplica],
        reserve: Sequence[Reservation],
    ) -> bool:
        return gang.is_possible(units, self._room(holders, reserve), self.rejections)

    def batch(
        self,
        revision: Revision,
        roles: Sequence[Role],
        units: Sequence[PlacementUnit],
        holders: Collection[ObservedReplica],
        reserve: Sequence[Reservation],
    ) -> ReplicaBatch | None:
        """A replica of each role from these `units`, in the room left by only the `holders`."""
        inventory, beside = self._room(holders, reserve), self._neighbours(revision)
        if not (decisions := gang.place(units, inventory, self.rejections, beside)):
            return None
        deferred = _is_over_quota(decisions, self._room(self.observed.replicas, reserve))
        new_replicas = [self._launch(revision, role, decisions) for role in roles]
        batch = ReplicaBatch(new_replicas, deferred=deferred, reserve=reserve)
        return batch._replace(paused=batch.key in self._paused)

    def give_up(self, roles: Sequence[Role]) -> None:
        """Record that the search for a replica of each role ran out of steps."""
        self._given_up.update(roles)
        self.actions.inconclusive = True
        self.actions.unplaced.append(lambda: [_SEARCH_LIMIT])

    def explain(
        self, roles: Sequence[Role], reserve: Sequence[Reservation], keep_vendor: bool = False
    ) -> None:
        """Have it explained why they do not fit, if that is known to be so."""
        if self._given_up.isdisjoint(roles):
            inventory = self._room(self.staying(), reserve)
            units = self.units(roles, keep_vendor)
            self.actions.unplaced.append(functools.partial(_explain, units, inventory, self.rejections))

    def name(self, revision: Revision, role: Role, options: Sequence[AcceleratorOption]) -> str:
        version = names.digest(revision.id, *(option.sizing for option in options))[:5]
        numbered = (revision.name(role.name, version, str(index)) for index in itertools.count())
        name = next(name for name in numbered if name not in self._names)
        self._names.add(name)
        return name

    def _room(self, holders: Collection[ObservedReplica], reserve: Sequence[Reservation]) -> Inventory:
        held = (hold for each in holders for hold in each.reservations)
        return self.others.minus([*held, *self.actions.reservations, *reserve])

    def _neighbours(self, revision: Revision) -> list[Neighbour]:
        linked = not runtimes.for_pipeline(revision.resolved).in_cells
        there = (
            each for each in (*self.staying(), *self.actions.planned_replicas) if each.revision == revision.id
        )
        return [Neighbour(part.stage_ids, part.node, linked) for each in there for part in each.parts]

    def _launch(self, revision: Revision, role: Role, decisions: list[gang.PlacementDecision]) -> NewReplica:
        unit_names = {unit.name for unit in role.units}
        own = [decision for decision in decisions if decision.candidate.unit.name in unit_names]
        sites = [self._site(decision, role) for decision in own]
        name = self.name(revision, role, [site.option for site in sites])
        return NewReplica(
            role, replicas.build(role.name, name, sites), [decision.candidate for decision in own]
        )

    def _site(self, decision: gang.PlacementDecision, role: Role) -> replicas.PartPlacement:
        candidate, why = decision.candidate, explanation.explain_decision(decision, self.rejections)
        if candidate.unit not in role.units:
            why += " It keeps the vendor that it has served on."
        terms = node_affinity.replacement_terms(
            self.others.nodes[candidate.node], candidate.device_option.option, self.others.table
        )
        return replicas.pinned(
            candidate.device_option.option, *candidate.device_option.allocation, candidate.node, why, terms
        )


def _explain(
    units: Sequence[PlacementUnit], inventory: Inventory, rejections: filters.Rejections
) -> list[Issue]:
    try:
        with step_budget.limited(step_budget.plan_steps(len(inventory.nodes))):
            return explanation.explain_no_capacity(units, inventory, rejections)
    except step_budget.StepLimitError:
        return [_UNEXPLAINED]


def _is_over_quota(decisions: list[gang.PlacementDecision], inventory: Inventory) -> bool:
    for decision in decisions:
        if filters.quota_shortage(decision.candidate.need, inventory):
            return True
        inventory = inventory.minus([decision.candidate.reservation])
    return False
