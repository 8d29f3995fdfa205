"""The feasibility search: whether several units can all be placed at once.

It is a backtracking search that takes the unit with the fewest candidates first. It ignores preferences,
which are for `scoring`, and so it can take three shortcuts:

- With n units, any n nodes that could each take a unit are as good as all of them, because the other units
  can take capacity on at most n - 1 of them.
- Nodes that the remaining units cannot tell apart are tried once, and so are equivalent states.
- The necessary conditions in `bounds` are tested at the start, and wherever the first candidate has failed.

Bin packing is NP-hard all the same, so every search counts its steps against a `step_budget`.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement import bounds, filters, step_budget
from omnistage_operator.placement.candidates import Candidate, CandidateGroup, DeviceOption, in_order


class PlacementSearch:
    """The free candidates of a gang's units, and a backtracking search among them.

    Its methods take an inventory, which must be the constructor's inventory minus the reservations of the
    placed units.
    """

    def __init__(
        self, units: Sequence[PlacementUnit], inventory: Inventory, rejections: filters.Rejections
    ) -> None:
        """A unit is listed once for each of its replicas."""
        self._groups: dict[PlacementUnit, list[CandidateGroup]] = {}
        for unit in dict.fromkeys(units):
            step_budget.spend(len(inventory.index.profiles))
            feasible = list(filters.feasible_groups(unit, inventory, rejections))
            free = _free_groups(feasible, inventory)
            self._groups[unit] = sorted(free, key=lambda group: (group.option_position, group.offer_position))
        self._by_unit_and_node: dict[tuple[PlacementUnit, str], list[Candidate]] = {}

        placeable = [unit for unit, groups in self._groups.items() if groups]
        self._single_node_claims = _single_node_claims(placeable, inventory)
        # Such a volume ties units to one node, so any node may be the only one that works.
        count = len(inventory.nodes) if self._single_node_claims else len(units)
        self._shortlist = {
            unit: _first_of_each_option(groups, count, inventory) for unit, groups in self._groups.items()
        }

        self._failed_states: set[Hashable] = set()
        self._need_ids: dict[DeviceOption, int] = {}
        self._unit_ids: dict[PlacementUnit, int] = {}
        self._assign_equivalence_ids()

    def groups(self, unit: PlacementUnit) -> Sequence[CandidateGroup]:
        """Return the unit's candidates that were free before any unit was placed, by option and offer."""
        return self._groups[unit]

    def free_groups(self, unit: PlacementUnit, inventory: Inventory) -> list[CandidateGroup]:
        """Return those of the unit's `groups` that are still free in this inventory."""
        return _free_groups(self._groups[unit], inventory)

    def solve(
        self, units: Sequence[PlacementUnit], inventory: Inventory, placed: Sequence[Candidate] = ()
    ) -> list[Candidate] | None:
        """Return a candidate for each of these units, in any order, or None if they do not fit together.

        `inventory` is what the `placed` candidates have left. Raises StepLimitError if the steps run out.
        """
        # The limit is on top of what it takes to place the units with no backtracking.
        direct_steps = len(units) * sum(len(self._shortlist[unit]) for unit in set(units))
        with step_budget.limited(step_budget.SEARCH_STEPS + direct_steps):
            return self._backtrack(units, inventory, placed, is_root=True)

    def _backtrack(
        self,
        units: Sequence[PlacementUnit],
        inventory: Inventory,
        placed: Sequence[Candidate],
        is_root: bool = False,
    ) -> list[Candidate] | None:
        if not units:
            return []
        step_budget.spend(1)
        state = self._state_key(units, placed)
        if state in self._failed_states:
            return None
        free = {unit: self._candidates_to_try(unit, inventory) for unit in dict.fromkeys(units)}
        most_constrained = min(free, key=lambda unit: len(free[unit]))
        rest = list(units)
        rest.remove(most_constrained)
        check_bounds_at = 0 if is_root else 1
        for tries, candidate in enumerate(self._distinct(free[most_constrained], units, inventory)):
            is_check_due = rest and tries == check_bounds_at
            if is_check_due and not bounds.may_fit([free[unit] for unit in units], inventory):
                break
            solution = self._backtrack(rest, inventory.minus([candidate.reservation]), [*placed, candidate])
            if solution is not None:
                return [candidate, *solution]
        self._failed_states.add(state)
        return None

    def _assign_equivalence_ids(self) -> None:
        """Give one id to device options with the same need, and one to units that are interchangeable."""
        distinct_needs: list[Reservation] = []
        ids_by_signature: dict[Hashable, int] = {}
        for unit, groups in self._groups.items():
            node_bits_by_need: dict[int, int] = defaultdict(int)
            for group in groups:
                if group.need not in distinct_needs:
                    distinct_needs.append(group.need)
                need_id = distinct_needs.index(group.need)
                self._need_ids[group.device_option] = need_id
                node_bits_by_need[need_id] |= group.nodes.bits
            signature = frozenset(node_bits_by_need.items())
            self._unit_ids[unit] = ids_by_signature.setdefault(signature, len(ids_by_signature))

    def _candidates_on(self, unit: PlacementUnit, node: str) -> Sequence[Candidate]:
        """Return the unit's candidates on the node that were free before any unit was placed."""
        if (unit, node) not in self._by_unit_and_node:
            on_node = [group.candidate_on(node) for group in self._groups[unit] if node in group.nodes]
            self._by_unit_and_node[unit, node] = on_node
        return self._by_unit_and_node[unit, node]

    def _state_key(self, units: Sequence[PlacementUnit], placed: Sequence[Candidate]) -> Hashable:
        """Return a key that is equal for states with the same reservations and equivalent units to place."""
        needs_on_nodes = ((self._need_ids[candidate.device_option], candidate.node) for candidate in placed)
        reserved = frozenset(Counter(needs_on_nodes).items())
        unplaced = tuple(sorted(self._unit_ids[unit] for unit in units))
        return reserved, unplaced

    def _candidates_to_try(self, unit: PlacementUnit, inventory: Inventory) -> list[Candidate]:
        """Return the unit's free shortlist, or its free candidates on the node that a volume ties it to."""
        candidates = self._shortlist[unit]
        for claim in self._single_node_claims:
            mounted_on = inventory.mounts.get(claim)
            if mounted_on and all(claim in option.reservation.volumes for option in unit.options):
                candidates = [
                    candidate for node in mounted_on for candidate in self._candidates_on(unit, node)
                ]
        return _still_free(candidates, inventory)

    def _distinct(
        self, candidates: list[Candidate], units: Sequence[PlacementUnit], inventory: Inventory
    ) -> Iterator[Candidate]:
        """Yield the candidates, but only the first of those whose nodes the units cannot tell apart."""
        seen = set()
        for candidate in candidates:
            step_budget.spend(len(units))
            signature = candidate.device_option, self._node_signature(candidate.node, units, inventory)
            if signature not in seen:
                seen.add(signature)
                yield candidate

    def _node_signature(self, node: str, units: Sequence[PlacementUnit], inventory: Inventory) -> Hashable:
        """Return all that matters about the node to these units."""
        usable: Counter[str] = Counter()
        device_options = []
        for unit in units:
            candidates = self._candidates_on(unit, node)
            device_options.append(tuple(candidate.device_option for candidate in candidates))
            for candidate in candidates:
                usable.update(candidate.need.amounts)
        # Capacity beyond what all the units together could use makes no difference.
        free = tuple(min(inventory.free[node][name], most) for name, most in usable.items() if most)
        mounted = tuple(
            claim for claim in self._single_node_claims if node in inventory.mounts.get(claim, ())
        )
        return free, mounted, tuple(device_options)


def _single_node_claims(units: Sequence[PlacementUnit], inventory: Inventory) -> set[NamespacedName]:
    """Return the units' PersistentVolumeClaims that only one node can mount at a time."""
    claims = {claim for unit in units for option in unit.options for claim in option.reservation.volumes}
    return set(filter(inventory.is_single_node_claim, claims))


def _free_groups(groups: Sequence[CandidateGroup], inventory: Inventory) -> list[CandidateGroup]:
    step_budget.spend(len(groups))
    return list(filters.free_groups(groups, inventory))


def _still_free(candidates: Sequence[Candidate], inventory: Inventory) -> list[Candidate]:
    step_budget.spend(len(candidates))
    return [candidate for candidate in candidates if filters.is_free(candidate, inventory)]


def _first_of_each_option(
    groups: Iterable[CandidateGroup], count: int, inventory: Inventory
) -> list[Candidate]:
    """Return the candidates on the first `count` nodes of each device option."""
    by_option: dict[DeviceOption, list[CandidateGroup]] = defaultdict(list)
    for group in groups:
        by_option[group.device_option].append(group)
    numbering = inventory.index.numbering
    shortened = []
    for of_option in by_option.values():
        nodes = numbering.union(group.nodes for group in of_option)
        first_nodes = numbering.set_of(itertools.islice(nodes, count))
        shortened += [group.on(group.nodes & first_nodes) for group in of_option]
    return list(in_order(shortened))
