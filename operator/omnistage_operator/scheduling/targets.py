"""Searches for a target: a node for each unit of a gang, chosen so that freeing the nodes costs least.

It is a beam search that adds the largest unit first. As in kube-scheduler's preemption, only some nodes of a
large cluster are compared. They are the ones with the fewest devices missing. Evictions are looked for on all
nodes, with the help of an index, but moves only on the closest ones.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.node_sets import NodeSet
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement import filters, gang, step_budget
from omnistage_operator.placement.candidates import Candidate, CandidateGroup, in_order
from omnistage_operator.scheduling.evictions import Shortage
from omnistage_operator.scheduling.nominations import Displacement, freed_by

_NODES_TRIED_FOR_MOVES = 64
_NODES_COMPARED = 32
_NODES_KEPT = 6
_BEAM_WIDTH = 2


class Clearance(NamedTuple):
    """How a shortage would end, and what that costs."""

    cost: tuple[float, ...]
    displacements: Sequence[Displacement] = ()


class ClearanceRule(NamedTuple):
    """A way to free nodes: by displacing pods, or by waiting for them to end."""

    clear: Callable[[Sequence[Reservation], Shortage], Clearance | None]
    """Takes the reservations of a target and its shortage. Returns None if the shortage cannot end."""
    releasable: Callable[[Set[str]], Sequence[Reservation]]
    """Returns the capacity on some nodes that can certainly be freed."""
    below_priority: float
    """The pods of a lower priority can end. Any other pod can at most be moved."""


class Target(NamedTuple):
    """Nodes for some or all units of a gang, with what is short on them."""

    candidates: Sequence[Candidate]
    shortage: Shortage
    clearance: Clearance

    @property
    def reservations(self) -> list[Reservation]:
        return [candidate.reservation for candidate in self.candidates]

    @property
    def order(self) -> tuple[float, ...]:
        """A sort key: the cost, the order of the accelerators, and then the number of nodes."""
        ranks = sum(candidate.option.rank for candidate in self.candidates)
        return *self.clearance.cost, ranks, len({candidate.node for candidate in self.candidates})


def find(
    units: Sequence[PlacementUnit], inventory: Inventory, rejections: filters.Rejections, rule: ClearanceRule
) -> Target | None:
    """Return the cheapest target that is found, or None. Raises StepLimitError if the steps run out."""
    search = _TargetSearch(inventory, rejections, rule)
    best_alone = {}
    for unit in dict.fromkeys(units):
        best_alone[unit] = search.best_alone(unit)
        if not best_alone[unit]:
            return None
    first, *rest = sorted(units, key=lambda unit: -unit.options[0].group.devices)
    # A victim that is costly for one unit may free the nodes of the others too, so the first step keeps more.
    beam = best_alone[first][:_NODES_KEPT]
    for unit in rest:
        shortlist = [target.candidates[0] for target in best_alone[unit][: _NODES_KEPT + len(units)]]
        extended = [longer for target in beam for longer in search.extended(target, unit, shortlist)]
        beam = sorted(extended, key=lambda target: target.order)[:_BEAM_WIDTH]
    return beam[0] if beam else search.with_all_released(units)


def shortage_of(reservations: Iterable[Reservation], inventory: Inventory) -> Shortage:
    """Return how much of each resource is missing for these reservations."""
    wanted: Counter[tuple[str, str]] = Counter()
    for reservation in reservations:
        wanted.update(
            {(reservation.node, name): amount for name, amount in reservation.amounts.items() if amount}
        )
    missing = {key: amount - inventory.free[key[0]].get(key[1], 0) for key, amount in wanted.items()}
    return {key: amount for key, amount in missing.items() if amount > 0}


class _TargetSearch:
    def __init__(self, inventory: Inventory, rejections: filters.Rejections, rule: ClearanceRule) -> None:
        self._inventory = inventory
        self._rejections = rejections
        self._rule = rule

    def best_alone(self, unit: PlacementUnit) -> list[Target]:
        """Return targets for the unit by itself, the cheapest first."""
        candidates = self._worth_trying(self._allowed_groups(unit, self._inventory))
        targets = filter(None, (self._target([candidate]) for candidate in candidates))
        return sorted(itertools.islice(targets, _NODES_COMPARED), key=lambda target: target.order)

    def extended(
        self, target: Target, unit: PlacementUnit, shortlist: Sequence[Candidate]
    ) -> Iterator[Target]:
        """Yield the target with the unit added, on a shortlisted node or on one that the target frees."""
        names = {candidate.node for candidate in (*target.candidates, *shortlist)}
        names |= {node for node, _ in freed_by(target.clearance.displacements)}
        nodes = self._inventory.index.numbering.set_of(names)
        groups = self._allowed_groups(unit, self._inventory.minus(target.reservations))
        for candidate in self._closest_first(groups, lambda _: nodes):
            if longer := self._target([*target.candidates, candidate]):
                yield longer

    def with_all_released(self, units: Sequence[PlacementUnit]) -> Target | None:
        """Return any target that exists, by placing the gang as if all that can be freed were free."""
        nodes = set()
        for unit in set(units):
            groups = self._allowed_groups(unit, self._inventory)
            candidates = self._closest_first(groups, self._could_free)
            nodes |= {
                candidate.node for candidate in itertools.islice(candidates, _NODES_COMPARED + len(units))
            }
        released = [reservation._replace(charge=None) for reservation in self._rule.releasable(nodes)]
        decisions = gang.place(units, self._inventory.plus(released), self._rejections)
        return self._target([decision.candidate for decision in decisions]) if decisions else None

    def _allowed_groups(self, unit: PlacementUnit, inventory: Inventory) -> list[CandidateGroup]:
        """Return the feasible groups. As in kube-scheduler, nothing is preempted for a quota or a volume."""
        step_budget.spend(len(inventory.index.profiles))
        return [
            part
            for group in filters.feasible_groups(unit, inventory, self._rejections)
            if not filters.quota_shortage(group.need, inventory)
            for part in filters.split_by_mounts(group, inventory)
            if not filters.volume_conflict(part.first, inventory)
        ]

    def _worth_trying(self, groups: Sequence[CandidateGroup]) -> Iterator[Candidate]:
        """Yield the closest candidates, and then the others whose nodes can be freed without a move."""
        closest = self._closest_first(groups, lambda group: group.nodes)
        tried = list(itertools.islice(closest, _NODES_TRIED_FOR_MOVES))
        yield from tried
        if len(tried) == _NODES_TRIED_FOR_MOVES:
            others = self._closest_first(groups, self._could_free)
            yield from (candidate for candidate in others if candidate not in tried)

    def _could_free(self, group: CandidateGroup) -> NodeSet:
        return self._inventory.could_free(group.need.amounts, self._rule.below_priority)

    def _target(self, candidates: Sequence[Candidate]) -> Target | None:
        step_budget.spend(len(candidates))
        reservations = [candidate.reservation for candidate in candidates]
        shortage = shortage_of(reservations, self._inventory)
        clearance = self._rule.clear(reservations, shortage)
        return Target(candidates, shortage, clearance) if clearance else None

    def _closest_first(
        self, groups: Iterable[CandidateGroup], among: Callable[[CandidateGroup], NodeSet]
    ) -> Iterator[Candidate]:
        """Yield the candidates of each group on the nodes that `among` gives for it, by `_closeness`."""
        free = self._inventory.free
        by_closeness: dict[tuple[int, int], list[CandidateGroup]] = defaultdict(list)
        for group in groups:
            nodes = group.nodes & among(group)
            if group.offer:
                parts = free.split_by_amount(nodes, [group.offer.pool])
            else:
                parts = nodes.split(
                    free.having({name: amount}) for name, amount in group.need.amounts.items()
                )
            for part in map(group.on, parts):
                by_closeness[self._closeness(part.first)].append(part)
        for closeness in sorted(by_closeness):
            yield from in_order(by_closeness[closeness])

    def _closeness(self, candidate: Candidate) -> tuple[int, int]:
        """Return a sort key: the fewest devices missing, and then the fewest left over."""
        if candidate.offer is None:
            return len(shortage_of([candidate.reservation], self._inventory)), 0
        pool = candidate.offer.pool
        spare = self._inventory.free[candidate.node][pool] - candidate.need.amounts[pool]
        return max(-spare, 0), spare
