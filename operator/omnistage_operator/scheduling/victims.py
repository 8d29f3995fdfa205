"""Chooses the moves and the evictions that free one set of nodes for a gang.

Replicas are moved to free capacity if they can be. For what is still short, surplus replicas are stopped, and
only then whole pipelines and other workloads' pods. A victim that turns out to be needless is reprieved.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.occupants import Occupant
from omnistage_operator.capacity.priorities import PodPriority, PriorityClass
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.placement import gang, step_budget
from omnistage_operator.scheduling import evictions, running
from omnistage_operator.scheduling.evictions import Shortage
from omnistage_operator.scheduling.nominations import Displacement, DisplacementKind, freed_by
from omnistage_operator.scheduling.running import Location, RunningPipeline, RunningReplica

MOVE_INTERVAL = timedelta(hours=1)
"""The period of `maxMovesPerHour`, and the least time between two moves of a replica for defragmentation."""

_MAX_DESTINATION_SEARCHES = 256


class VictimRules(NamedTuple):
    """What may be displaced for one pipeline."""

    pipeline: NamespacedName
    priority_class: PriorityClass
    may_evict_pods: bool
    """Whether its scheduler evicts other workloads' pods, as kube-scheduler does."""
    may_move: bool
    may_move_victims: bool
    """Whether a replica that it could preempt may be moved instead."""
    moves_left: int
    """How many more moves for defragmentation this hour allows. A move in place of an eviction needs none."""
    now: datetime

    @property
    def preempts_below(self) -> float:
        return self.priority_class.value if self.priority_class.preempts else -math.inf

    def may_preempt(self, priority: int) -> bool:
        return priority < self.preempts_below


class _Resident(NamedTuple):
    """A replica that is not leaving, with its pipeline and the capacity that it holds."""

    key: NamespacedName
    pipeline: RunningPipeline
    replica: RunningReplica
    holds: Mapping[Location, Reservation]

    def displacement(self, kind: DisplacementKind) -> Displacement:
        # A successor goes with its predecessor, or the pipeline that waits for the move would wait in vain.
        uids = tuple(filter(None, (self.replica.uid, self.replica.predecessor)))
        return Displacement(kind, self.key, uids, self.holds, self.pipeline.priority, self.replica.devices)


class VictimSelector:
    """Selects the victims for each of the targets that one search tries."""

    def __init__(
        self,
        rules: VictimRules,
        pipelines: Mapping[NamespacedName, RunningPipeline],
        leaving: Set[Location],
        free_now: Inventory,
    ) -> None:
        """A successor starts before its predecessor drains, so it can use only what is `free_now`."""
        self._rules = rules
        self._pipelines = pipelines
        self._leaving = leaving
        self._free_now = free_now
        self._residents: dict[NamespacedName, list[_Resident]] = {}
        self._destinations: dict[str, list[Reservation] | None] = {}
        """By uid, where a replica could go if nothing else were moved or placed."""
        self._searches_left = _MAX_DESTINATION_SEARCHES

    def select(self, target: Sequence[Reservation], shortage: Shortage) -> list[Displacement] | None:
        """Return the cheapest displacements that end the shortage, or None if none do."""
        nodes = {node for node, _ in shortage}
        residents = [
            resident
            for resident in self._residents_on(nodes)
            if any(evictions.relieves(held, shortage) for held in resident.holds.values())
        ]
        movable = [resident for resident in residents if self._may_move(resident)]
        options = self._evictions(residents, nodes, shortage)
        if evictions.remaining(
            shortage, [*options, *(resident.displacement("Move") for resident in movable)]
        ):
            return None
        moves = self._moves(movable, target, shortage)
        moved = freed_by(moves)
        options = [_without(option, moved.keys()) for option in options]
        options = [option for option in options if option.frees]
        evicted = evictions.cheapest(evictions.remaining(shortage, moves), options, self._keeps_roles_serving)
        if evicted is None:
            return None
        # A pipeline that is stopped frees its replicas by itself.
        stopped = [
            self._stop(victim.pipeline) for victim in evicted if victim.pipeline and victim.kind == "Pipeline"
        ]
        others = [victim for victim in (*moves, *evicted) if victim.kind != "Pipeline"]
        stopped_keys = {victim.pipeline for victim in stopped}
        others = [victim for victim in others if victim.pipeline not in stopped_keys]
        return evictions.without_needless(shortage, [*stopped, *others])

    def evictable(self, nodes: Set[str]) -> list[Reservation]:
        """Return all the capacity on these nodes that evictions could free."""
        residents = (
            one for one in self._residents_on(nodes) if self._rules.may_preempt(one.pipeline.priority)
        )
        victims = [*(resident.displacement("Replica") for resident in residents), *self._pods_on(nodes)]
        return list(freed_by(victims).values())

    def _residents_on(self, nodes: Set[str]) -> Iterator[_Resident]:
        owners = {occupant.owner for _, occupant in self._occupants_on(nodes) if occupant.owner}
        for key in sorted(owners):
            if key in self._pipelines and key != self._rules.pipeline:
                yield from self._residents_of(key)

    def _residents_of(self, key: NamespacedName) -> list[_Resident]:
        if key not in self._residents:
            pipeline = self._pipelines[key]
            self._residents[key] = []
            for replica in pipeline.replicas:
                occupants = running.occupants_at(replica.locations, self._free_now)
                is_terminating = any(occupant.gone_by for occupant in occupants.values())
                if occupants and not is_terminating and self._leaving.isdisjoint(occupants):
                    holds = {location: occupant.reservation for location, occupant in occupants.items()}
                    self._residents[key].append(_Resident(key, pipeline, replica, holds))
        return self._residents[key]

    def _occupants_on(self, nodes: Set[str]) -> Iterator[tuple[Location, Occupant]]:
        for node in sorted(nodes):
            for object_id, occupant in self._free_now.occupants.get(node, {}).items():
                yield (node, object_id), occupant

    # Moves.

    def _may_move(self, resident: _Resident) -> bool:
        rules = self._rules
        replica = resident.replica
        if not rules.may_move or not replica.successor_units:
            return False
        if rules.may_preempt(resident.pipeline.priority):
            return rules.may_move_victims
        was_just_moved = replica.moved_at is not None and rules.now - replica.moved_at < MOVE_INTERVAL
        return resident.pipeline.priority <= rules.priority_class.value and not was_just_moved

    def _moves(
        self, movable: Sequence[_Resident], target: Sequence[Reservation], shortage: Shortage
    ) -> list[Displacement]:
        """Return moves that cover as much of the shortage as they can, each to a destination of its own."""
        moves: list[Displacement] = []
        moves_left = self._rules.moves_left
        taken = list(target)
        untried = list(movable)
        while untried and (left := evictions.remaining(shortage, moves)):
            step_budget.spend(len(untried))
            resident = min(untried, key=lambda one: _move_order(one, shortage, left))
            untried.remove(resident)
            move = resident.displacement("Move")
            is_rate_limited = not self._rules.may_preempt(move.priority)
            if evictions.remaining(left, [move]) == left or (is_rate_limited and moves_left <= 0):
                continue
            if destination := self._destination(resident, taken):
                moves.append(move._replace(destination=destination))
                moves_left -= is_rate_limited
                taken += destination
        return moves

    def _destination(self, resident: _Resident, taken: Sequence[Reservation]) -> list[Reservation] | None:
        uid = resident.replica.uid
        if uid not in self._destinations:
            self._destinations[uid] = self._search_destination(resident, self._free_now)
        alone = self._destinations[uid]
        if not alone:
            return None
        return self._search_destination(resident, self._free_now.minus(taken))

    def _search_destination(self, resident: _Resident, free: Inventory) -> list[Reservation] | None:
        if not self._searches_left:
            return None
        self._searches_left -= 1
        replica = resident.replica
        rejections = dict(resident.pipeline.rejections)
        if not self._rules.may_preempt(resident.pipeline.priority):
            for unit in replica.successor_units:
                rejections |= {(unit.name, node): "It was moved from there." for node in replica.moved_from}
        others = (other for other in resident.pipeline.replicas if other is not replica)
        neighbours = [neighbour for other in others for neighbour in other.neighbours]
        decisions = gang.place(replica.successor_units, free, rejections, neighbours)
        return [decision.candidate.reservation for decision in decisions] if decisions else None

    # Evictions.

    def _evictions(
        self, residents: Iterable[_Resident], nodes: Set[str], shortage: Shortage
    ) -> list[Displacement]:
        """Return each eviction that would relieve the shortage."""
        preemptible = [
            resident for resident in residents if self._rules.may_preempt(resident.pipeline.priority)
        ]
        replicas = [resident.displacement("Replica") for resident in preemptible]
        pods = [
            pod
            for pod in self._pods_on(nodes)
            if any(evictions.relieves(held, shortage) for held in pod.frees.values())
        ]
        return [
            *(replica for replica in replicas if self._keeps_roles_serving([replica])),
            *map(self._stop, dict.fromkeys(resident.key for resident in preemptible)),
            *pods,
        ]

    def _stop(self, key: NamespacedName) -> Displacement:
        residents = self._residents_of(key)
        return Displacement(
            kind="Pipeline",
            pipeline=key,
            replicas=tuple(resident.replica.uid for resident in residents),
            frees=freed_by(resident.displacement("Replica") for resident in residents),
            priority=self._pipelines[key].priority,
            devices=sum(resident.replica.devices for resident in residents),
        )

    def _pods_on(self, nodes: Set[str]) -> Iterator[Displacement]:
        """Yield the pods that kube-scheduler could evict.

        These include the pods of a pipeline that cannot be reconciled, and so would never stop by itself.
        """
        if not self._rules.may_evict_pods:
            return
        inventory = self._free_now
        for location, occupant in self._occupants_on(nodes):
            node, (kind, *_) = location
            is_managed = occupant.owner in self._pipelines or occupant.owner == self._rules.pipeline
            if (
                kind != "Pod"
                or is_managed
                or occupant.is_permanent
                or occupant.gone_by
                or location in self._leaving
            ):
                continue
            priority = PodPriority(occupant.priority, occupant.priority_class).resolve(
                inventory.priority_classes
            )
            if self._rules.may_preempt(priority):
                reservation = occupant.reservation
                pools = {offer.pool for offer in inventory.nodes[node].devices.counts}
                devices = sum(reservation.amounts.get(pool, 0) for pool in pools) // amounts.UNIT
                yield Displacement("Pod", None, (), {location: reservation}, priority, devices)

    def _keeps_roles_serving(self, displacements: Sequence[Displacement]) -> bool:
        """Return whether each role that loses surplus replicas keeps one, and a ready one if it had any."""
        surplus = [victim for victim in displacements if victim.kind == "Replica"]
        uids = {uid for victim in surplus for uid in victim.replicas}
        for key in {victim.pipeline for victim in surplus if victim.pipeline}:
            replicas = [resident.replica for resident in self._residents_of(key)]
            ready_roles = {replica.role for replica in replicas if replica.is_ready}
            kept = Counter(
                replica.role
                for replica in replicas
                if replica.uid not in uids and (replica.is_ready or replica.role not in ready_roles)
            )
            if any(not kept[replica.role] for replica in replicas):
                return False
        return True


def _move_order(resident: _Resident, shortage: Shortage, left: Shortage) -> tuple[float, int, int]:
    """Return a sort key: first the replica that leaves the least shortage, and then the smallest."""
    after = evictions.remaining(left, [resident.displacement("Move")])
    share_left = sum(amount / shortage[key] for key, amount in after.items())
    return share_left, resident.replica.devices, resident.pipeline.priority


def _without(displacement: Displacement, locations: Set[Location]) -> Displacement:
    frees = {location: held for location, held in displacement.frees.items() if location not in locations}
    return displacement._replace(frees=frees)
