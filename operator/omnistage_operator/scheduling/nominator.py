"""Finds the nomination for a waiting pipeline. The first of these that applies is the result:

1. Its nomination still leads to a placement, and is kept.
2. Moves or evictions would make the whole gang fit. The nodes of an earlier nomination are tried first,
   because their victims may be gone already. Other nodes that need no victim are better still.
3. No pipeline ahead of it has reserved nodes that it could use. It reserves those that are closest to free.
"""

import math
from collections.abc import Iterable, Sequence, Set
from datetime import datetime
from typing import NamedTuple

from omnistage_api.v1alpha1.status import WaitingFor
from omnistage_operator.capacity import priorities
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.priorities import PriorityClass
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.placement import filters, gang
from omnistage_operator.rollout import moves
from omnistage_operator.rollout.demands import Demand, Gang
from omnistage_operator.scheduling import evictions, running, targets
from omnistage_operator.scheduling.evictions import Shortage
from omnistage_operator.scheduling.nominations import Displacement, Nomination, freed_by
from omnistage_operator.scheduling.state import Applicant, SchedulingState
from omnistage_operator.scheduling.targets import Clearance, ClearanceRule, Target
from omnistage_operator.scheduling.victims import VictimRules, VictimSelector

_BACKFILL_FACTOR = 4
"""Later pipelines may take this many times the gang's devices from its reservation, and then no more."""


class Proposal(NamedTuple):
    """A nomination, and the capacity that the pipeline would have once its nodes are free."""

    nomination: Nomination
    inventory: Inventory


def binding_nominations(state: SchedulingState, applicant: Applicant, demand: Demand) -> list[Nomination]:
    """Return the other pipelines' nominations that this one must leave alone, even if it cannot be placed."""
    own_priority = -applicant.rank[0]
    own = state.nominations.get(applicant.key)
    own_firm_nodes = own.nodes if own and own.is_firm else set()
    binding = []
    for key, nomination in state.nominations.items():
        priority = -nomination.rank[0]
        if nomination.is_firm:
            is_binding = priority >= own_priority
        elif not nomination.nodes.isdisjoint(demand.outdated_nodes):
            # A rollout gives back what it takes. Otherwise it would wait for a pipeline that waits for it.
            is_binding = False
        elif nomination.nodes & own_firm_nodes:
            # That reservation came later. Yielding to it would waste the moves and the evictions.
            is_binding = False
        elif demand.restores_service:
            is_binding = priority > own_priority
        else:
            is_binding = nomination.rank < applicant.rank
        if is_binding and key != applicant.key:
            binding.append(nomination)
    return binding


class Nominator:
    """One search for a nomination. Its methods raise StepLimitError if the steps run out."""

    def __init__(
        self,
        state: SchedulingState,
        applicant: Applicant,
        demand: Demand,
        inventory: Inventory,
        now: datetime,
        placed: Sequence[Reservation] = (),
    ) -> None:
        """`placed` is what the same decision gives the pipeline at once, so no replica can be moved there."""
        self._placed = placed
        self._state = state
        self._applicant = applicant
        self._demand = demand
        self._now = now
        self._current = state.nominations.get(applicant.key)
        self._moving_since = (self._current and self._current.moving_since) or now
        self._binding = binding_nominations(state, applicant, demand)
        self._free_now = inventory.plus(applicant.held).minus(state.reserved(self._binding))
        leaving = state.leaving(inventory, self._binding, now)
        self._leaving = leaving.keys()
        # The planner counts the pipeline's own pods by itself.
        occupants = running.occupants_at(list(leaving), inventory).values()
        self._free_soon = self._free_now.plus(
            one.reservation for one in occupants if one.owner != applicant.key
        )

    def propose(self) -> Proposal | None:
        current = self._current
        if current and (kept := self._keep(current)):
            return kept
        # If this decision places replicas, they are the ones that the earlier victims went for.
        on_same_nodes = None
        if current and current.is_firm and not self._placed:
            on_same_nodes = self._displace(current.nodes)
        proposals = filter(None, (on_same_nodes, self._displace()))
        proposal = min(proposals, key=lambda found: bool(found.nomination.displacements), default=None)
        return proposal or self._reserve()

    def _keep(self, current: Nomination) -> Proposal | None:
        """Return the current nomination, if the gang fits on its nodes once its victims have gone."""
        unfinished = self._unfinished(current)
        if unfinished is None:
            return None
        freed = freed_by(unfinished)
        still_held = running.occupants_at(
            [location for location in freed if location not in self._leaving], self._free_now
        )
        inventory = self._free_soon.plus(occupant.reservation for occupant in still_held.values())
        for wanted in self._demand.gangs:
            on_nodes = self._beside_own_pods(wanted, inventory).restricted_to(current.nodes)
            if current.demand == self._demand.signature and gang.is_possible(
                wanted.units, on_nodes, self._demand.rejections
            ):
                return Proposal(current._replace(displacements=unfinished, backfill_devices=0), inventory)
        return None

    def _unfinished(self, current: Nomination) -> list[Displacement] | None:
        """Return the displacements that are not over, or None if the victims must be chosen again."""
        unfinished = []
        for displacement in current.displacements:
            occupants = running.occupants_at(list(displacement.frees), self._free_now).values()
            if not occupants or any(occupant.gone_by for occupant in occupants):
                continue
            if not self._state.is_possible(displacement):
                return None
            unfinished.append(displacement)
        had_moves = any(displacement.kind == "Move" for displacement in current.displacements)
        has_moves = any(displacement.kind == "Move" for displacement in unfinished)
        if had_moves and unfinished and not has_moves:
            # Moves take minutes, and some of the evictions may have become needless meanwhile.
            return None
        return unfinished

    def _displace(self, nodes: Set[str] | None = None) -> Proposal | None:
        """Return the nomination with the cheapest victims, on the given nodes or on any."""
        found = []
        for wanted in self._demand.gangs:
            inventory = self._beside_own_pods(wanted, self._free_soon)
            rule = self._displacing(wanted)
            # Moves alone add no free devices. This spares most searches in a full cluster.
            may_evict = bool(inventory.used_below(rule.below_priority))
            if not may_evict and inventory.free_device_count() < wanted.fewest_devices:
                continue
            if nodes is not None:
                inventory = inventory.restricted_to(nodes)
            found.append(targets.find(wanted.units, inventory, self._demand.rejections, rule))
        target = _cheapest(found)
        if not target:
            return None
        displacements = target.clearance.displacements
        waiting_for: WaitingFor = self._current.waiting_for if self._current and nodes else "Reservation"
        if displacements:
            waiting_for = "Moves" if all(victim.kind == "Move" for victim in displacements) else "Preemption"
        elif self._takes_over(target):
            waiting_for = "Preemption"
        nomination = self._nomination(target)._replace(waiting_for=waiting_for, displacements=displacements)
        if any(victim.kind == "Move" for victim in displacements):
            nomination = nomination._replace(moving_since=self._moving_since)
        return Proposal(nomination, self._free_soon.plus(freed_by(displacements).values()))

    def _takes_over(self, target: Target) -> bool:
        """Return whether the target is on nodes where a pipeline of lower priority has preempted pods.

        The nomination must then be firm too, or those victims would start again in the same place.
        """
        nodes = {candidate.node for candidate in target.candidates}
        return any(
            other.waiting_for == "Preemption" and other not in self._binding and nodes & other.nodes
            for other in self._state.nominations.values()
        )

    def _displacing(self, wanted: Gang) -> ClearanceRule:
        state = self._state
        rules = VictimRules(
            pipeline=self._applicant.key,
            priority_class=self._priority_class(wanted),
            may_evict_pods=wanted.uses_default_scheduler,
            may_move=state.defragmentation.enabled,
            # Moves that fail in turn must not keep a higher priority waiting for ever.
            may_move_victims=self._now - self._moving_since < moves.MAX_DURATION,
            moves_left=state.moves_left(self._now),
            now=self._now,
        )
        selector = VictimSelector(rules, state.pipelines, self._leaving, self._free_now.minus(self._placed))

        def clear(target: Sequence[Reservation], shortage: Shortage) -> Clearance | None:
            victims = selector.select(target, shortage)
            return None if victims is None else Clearance(evictions.cost(victims), victims)

        return ClearanceRule(clear, selector.evictable, rules.preempts_below)

    def _priority_class(self, wanted: Gang) -> PriorityClass:
        """Return the lowest class of the gang's pods, limited to the pipeline's priority in the queue.

        A victim that ranks higher in the queue would take its capacity back, and be preempted again.
        """
        classes = self._free_now.priority_classes
        found = (priorities.find(classes, spec.get("priorityClassName")) for spec in wanted.pod_specs)
        lowest = min(found, default=PriorityClass())
        value = min(lowest.value, -self._applicant.rank[0])
        return PriorityClass(value, preempts=lowest.preempts and self._demand.may_preempt)

    def _reserve(self) -> Proposal | None:
        """Return a reservation of the nodes with the fewest devices in use, if the gang could ever fit."""
        if self._demand.waits_for_new_nodes:
            return None
        current = self._current
        rule = ClearanceRule(self._wait_for, self._temporary_on, below_priority=math.inf)
        found = []
        for wanted in filter(self._is_first_in_line, self._demand.gangs):
            inventory = self._beside_own_pods(wanted, self._free_soon)
            if current:
                # The reservation changes nodes only for ones that are closer to free.
                found.append(
                    targets.find(
                        wanted.units, inventory.restricted_to(current.nodes), self._demand.rejections, rule
                    )
                )
            found.append(targets.find(wanted.units, inventory, self._demand.rejections, rule))
        target = _cheapest(found)
        if not target:
            return None
        devices = sum(candidate.option.group.devices for candidate in target.candidates)
        backfill_devices = current.backfill_devices if current else _BACKFILL_FACTOR * devices
        nomination = self._nomination(target)._replace(backfill_devices=backfill_devices)
        missing = [
            Reservation(node, {resource: amount}) for (node, resource), amount in target.shortage.items()
        ]
        return Proposal(nomination, self._free_soon.plus(missing))

    def _is_first_in_line(self, wanted: Gang) -> bool:
        """Return whether no pipeline ahead in the queue waits for nodes that this gang could use."""
        ahead = (one for one in self._state.nominations.values() if one.rank < self._applicant.rank)
        nodes = {node for nomination in ahead if not nomination.is_firm for node in nomination.nodes}
        reserved = self._free_now.restricted_to(nodes)
        on_devices = [unit for unit in wanted.units if any(option.group.devices for option in unit.options)]
        return not any(
            next(filters.feasible_candidates(unit, reserved, self._demand.rejections), None)
            for unit in on_devices or wanted.units
        )

    def _wait_for(self, target: Sequence[Reservation], shortage: Shortage) -> Clearance | None:
        """Return the target's devices that other pods still use, or None if they never all end."""
        nodes = {node for node, _ in shortage}
        if evictions.short_after(shortage, self._temporary_on(nodes)):
            return None
        pools = {(node, offer.pool) for node in nodes for offer in self._free_now.nodes[node].devices.counts}
        return Clearance((sum(amount for key, amount in shortage.items() if key in pools), len(shortage)))

    def _temporary_on(self, nodes: Set[str]) -> list[Reservation]:
        """Return the capacity on the nodes that other workloads hold, and will give up some day."""
        return [
            occupant.reservation
            for node in nodes
            for object_id, occupant in self._free_now.occupants.get(node, {}).items()
            if not occupant.is_permanent
            and occupant.owner != self._applicant.key
            and (node, object_id) not in self._leaving
        ]

    def _beside_own_pods(self, wanted: Gang, inventory: Inventory) -> Inventory:
        return inventory.without_pipeline(self._applicant.key).minus(wanted.beside)

    def _nomination(self, target: Target) -> Nomination:
        reservations = [reservation._replace(volumes=()) for reservation in target.reservations]
        return Nomination(self._applicant.rank, reservations, demand=self._demand.signature)


def _cheapest(found: Iterable[Target | None]) -> Target | None:
    """Return the first of the targets that cost least."""
    return min(filter(None, found), key=lambda target: target.clearance.cost, default=None)
