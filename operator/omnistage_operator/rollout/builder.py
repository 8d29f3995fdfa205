"""Collects the actions of one plan, and places new replicas in the capacity that is left.

The rolling update and the repair of the last known good spec add to the same builder, so they never take the
same device.
"""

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
from omnistage_operator.kueue import workloads
from omnistage_operator.kueue.quota import AdmittedQuota
from omnistage_operator.manifests import replicas
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.placement import explanation, filters, gang, step_budget
from omnistage_operator.placement.scoring import Neighbour
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout import node_affinity, vendors
from omnistage_operator.rollout.actions import REPLACED, Actions, NewReplica, ReplicaBatch, UnplacedReplicas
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
    """The actions that have been planned so far, and the capacity that they leave.

    `fits` and `place` raise StepLimitError if their search reaches the step limit.
    """

    def __init__(
        self,
        *,
        observed: ObservedState,
        inventory: Inventory,
        node_health: NodeHealth,
        rejections: filters.Rejections,
        to_delete: Mapping[ObservedReplica, str],
        paused: Set[frozenset[str]],
        vendors_in_use: Vendors,
        quota: AdmittedQuota | None,
    ) -> None:
        self.observed = observed
        self.inventory = inventory
        """The capacity that would be free if this pipeline had no pods."""
        self.node_health = node_health
        self.rejections = rejections
        self.actions = Actions(delete=_always_deleted(observed) | dict(to_delete))
        self._paused = paused
        self._quota = quota
        self._used_names = {replica.name for replica in observed.replicas}
        self._on_vendors_in_use = functools.cache(lambda unit: vendors.restricted(unit, vendors_in_use))
        self._inconclusive_roles: set[Role] = set()

    def undeleted_replicas(self) -> list[ObservedReplica]:
        """Return the live replicas that have nodes and are not in `actions.delete`. Some may be victims."""
        return [
            replica
            for replica in self.observed.replicas
            if replica.live and replica.placed and replica not in self.actions.delete
        ]

    def surviving_replicas(self) -> list[ObservedReplica]:
        """Return `undeleted_replicas`, without the victims of the batches that have been planned."""
        victims = {victim for batch in self.actions.active_batches for victim in batch.replaces}
        return [replica for replica in self.undeleted_replicas() if replica not in victims]

    def units(self, roles: Sequence[Role], keep_vendor: bool) -> list[PlacementUnit]:
        """Return the units of one replica of each role. `keep_vendor` limits them to the vendors in use."""
        units = [unit for role in roles for unit in role.units]
        if keep_vendor:
            return [self._on_vendors_in_use(unit) for unit in units]
        return units

    def unit_choices(self, roles: Sequence[Role], keep_vendor: bool) -> list[list[PlacementUnit]]:
        """Return the lists of units to try in turn.

        The first is limited to the vendors in use. Unless `keep_vendor` is true, a second may use any vendor.
        Under Kueue, this also records that the roles need quota.
        """
        restricted = self.units(roles, keep_vendor=True)
        unrestricted = self.units(roles, keep_vendor=False)
        choices = [restricted] if keep_vendor or restricted == unrestricted else [restricted, unrestricted]
        if self._quota:
            beside = [*self.surviving_replicas(), *self.actions.planned_replicas]
            self._quota.record(self.actions.quota_needs, choices, beside)
        return choices

    def lacks_quota(self, replica: ObservedReplica) -> bool:
        """Return whether the replica must be replaced by one that Kueue has admitted."""
        return self._quota is not None and not self._quota.covers(replica)

    def fits(
        self,
        units: Sequence[PlacementUnit],
        beside: Collection[ObservedReplica],
        gateway_quota: Sequence[Reservation],
    ) -> bool:
        """Return whether the units fit if, of the existing replicas, only those in `beside` take capacity."""
        admitted = self._admitted(units, beside)
        if admitted is None:
            return False
        return gang.is_possible(admitted, self._free_capacity(beside, gateway_quota), self.rejections)

    def place(
        self,
        revision: Revision,
        roles: Sequence[Role],
        units: Sequence[PlacementUnit],
        beside: Collection[ObservedReplica],
        gateway_quota: Sequence[Reservation] = (),
        nodes: Collection[str] | None = None,
    ) -> ReplicaBatch | None:
        """Return a batch with one replica of each role, or None if their `units` do not fit.

        Of the existing replicas, only those in `beside` take capacity. If `nodes` are given, no others are
        used. The caller adds the batch to `actions`.
        """
        admitted = self._admitted(units, beside)
        if admitted is None:
            return None
        free = self._free_capacity(beside, gateway_quota)
        if nodes is not None:
            free = free.restricted_to(nodes)
        decisions = gang.place(admitted, free, self.rejections, self._neighbours(revision))
        if not decisions:
            return None
        # A pod that waits for its victim's device only stays Pending. But the API server rejects a pod that
        # exceeds a quota, so its creation must wait.
        deferred = _is_over_quota(decisions, self._free_capacity(self.observed.replicas, gateway_quota))
        new_replicas = [self._new_replica(revision, role, decisions) for role in roles]
        # One of Kueue's pod sets is the quota for one pod at a time.
        pod_sets = workloads.pod_sets_of([new_replica.replica for new_replica in new_replicas])
        deferred |= not pod_sets.isdisjoint(workloads.pod_sets_of(self.observed.replicas))
        batch = ReplicaBatch(new_replicas, deferred=deferred, gateway_quota=gateway_quota)
        return batch._replace(paused=batch.key in self._paused)

    def record_step_limit(self, roles: Sequence[Role]) -> None:
        """Record that the search for one replica of each role reached the step limit."""
        self._inconclusive_roles.update(roles)
        self.actions.inconclusive = True
        self.actions.unplaced.append(lambda: [_SEARCH_LIMIT])

    def record_no_capacity(
        self,
        roles: Sequence[Role],
        are_first: bool,
        gateway_quota: Sequence[Reservation] = (),
        keep_vendor: bool = False,
    ) -> None:
        """Record that one replica of each role does not fit, unless the search for it was inconclusive."""
        if not self._inconclusive_roles.isdisjoint(roles):
            return
        free = self._free_capacity(self.surviving_replicas(), gateway_quota)
        units = self._admitted(self.units(roles, keep_vendor), self.surviving_replicas())
        if units is None:
            # The roles wait for Kueue, and so have no demand for capacity.
            return
        self.actions.unplaced.append(functools.partial(_explain, units, free, self.rejections))
        self.actions.lacking.append(UnplacedReplicas(units, are_first, gateway_quota))

    def new_replica_name(self, revision: Revision, role: Role, options: Sequence[AcceleratorOption]) -> str:
        """Return a name that no existing or planned replica has."""
        version = names.digest(revision.id, *(option.sizing for option in options))[:5]
        numbered = (revision.name(role.name, version, str(index)) for index in itertools.count())
        name = next(name for name in numbered if name not in self._used_names)
        self._used_names.add(name)
        return name

    def _admitted(
        self, units: Sequence[PlacementUnit], beside: Collection[ObservedReplica]
    ) -> Sequence[PlacementUnit] | None:
        """Return the units as Kueue has admitted them, or None if they lack quota beside these replicas."""
        if not self._quota:
            return units
        # A replica is deleted for its quota only once Kueue has said that there is no more.
        spared = [] if self._quota.is_exhausted else self.surviving_replicas()
        return self._quota.admitted_units(units, [*beside, *spared, *self.actions.planned_replicas])

    def _free_capacity(
        self, beside: Collection[ObservedReplica], gateway_quota: Sequence[Reservation]
    ) -> Inventory:
        existing = (reservation for replica in beside for reservation in replica.reservations)
        return self.inventory.minus([*existing, *self.actions.reservations, *gateway_quota])

    def _neighbours(self, revision: Revision) -> list[Neighbour]:
        """Return where the revision's other replicas are, for scoring."""
        # The pods of one cell exchange no data with those of another.
        linked = not revision.resolved.runtime.runs_cells
        neighbours = []
        for replica in (*self.surviving_replicas(), *self.actions.planned_replicas):
            if replica.revision == revision.id:
                neighbours += [Neighbour(part.stage_ids, part.node, linked) for part in replica.parts]
        return neighbours

    def _new_replica(
        self, revision: Revision, role: Role, decisions: list[gang.PlacementDecision]
    ) -> NewReplica:
        unit_names = {unit.name for unit in role.units}
        own = [decision for decision in decisions if decision.candidate.unit.name in unit_names]
        placements = [self._pinned_part(decision, role) for decision in own]
        name = self.new_replica_name(revision, role, [placement.option for placement in placements])
        objects = replicas.build(role.name, name, placements)
        return NewReplica(role, objects, [decision.candidate for decision in own])

    def _pinned_part(self, decision: gang.PlacementDecision, role: Role) -> replicas.PartPlacement:
        candidate = decision.candidate
        option = candidate.device_option.option
        offer, reserved_units = candidate.device_option.allocation
        why = explanation.explain_decision(decision, self.rejections)
        # A unit that was limited to the vendors in use is a copy, and so is not among the role's units.
        if candidate.unit not in role.units and not option.admission:
            why += " It keeps the vendor that it has served on."
        node = self.inventory.nodes[candidate.node]
        terms = node_affinity.replacement_terms(node, option, self.inventory.table)
        return replicas.pinned(option, offer, reserved_units, candidate.node, why, terms)


def _always_deleted(observed: ObservedState) -> dict[ObservedReplica, str]:
    """Return the replicas to delete whatever the spec says, each with the reason."""
    reasons = {replica: "a pod of its replica is gone" for replica in observed.replicas if replica.broken}
    # A reconcile may have been interrupted between creating a replica and deleting its victims.
    live = [replica for replica in observed.replicas if replica.live]
    victim_uids = {uid for replica in live for uid in replica.replaces}
    return reasons | {replica: REPLACED for replica in live if replica.uid in victim_uids}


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
