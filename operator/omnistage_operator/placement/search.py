"""Whether several units can all be placed at once. It knows no preferences, and so can take shortcuts.

It is a backtracking search that takes the unit with the fewest spots first. Three things keep it small:

- With n units, any n nodes that could each take a unit are as good as all of them, because the others can
  disturb at most n - 1.
- Nodes that the remaining units cannot tell apart are tried once, and so are states.
- Cheap necessary conditions (`totals`) are tested at the start, and wherever a first try has failed.

Packing is NP-hard all the same, so every search counts its steps (`budget`).
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement import bounds, candidates, filters, step_budget
from omnistage_operator.placement.candidates import Candidate


class PlacementSearch:
    """The spots that are free for some units, and a search among them that spends from the `budget`."""

    def __init__(
        self, units: Sequence[PlacementUnit], inventory: Inventory, refused: filters.Rejections
    ) -> None:
        """A unit is listed once for each of its replicas."""
        self._spots: dict[PlacementUnit, list[Candidate]] = {}
        for unit in dict.fromkeys(units):
            step_budget.spend(len(inventory.nodes))
            self._spots[unit] = [
                candidate
                for candidate in filters.feasible_candidates(unit, inventory, refused)
                if filters.is_free(candidate, inventory)
            ]
        self._on_node: dict[tuple[PlacementUnit, str], list[Candidate]] = defaultdict(list)
        for unit, spots in self._spots.items():
            for candidate in spots:
                self._on_node[unit, candidate.node].append(candidate)
        self._claims = {
            claim
            for unit in self._spots
            for option in unit.options
            for claim in (option.reservation.volumes if self._spots[unit] else ())
            if claim in inventory.volumes and not inventory.volumes[claim].is_multi_node
        }
        # A volume ties units to one node, so that any node may be the only one that will do.
        self._shortlist = (
            self._spots
            if self._claims
            else {unit: list(_first(spots, len(units))) for unit, spots in self._spots.items()}
        )
        self._dead_ends: set[Hashable] = set()
        self._needs: dict[candidates.DeviceOption, int] = {}
        self._kinds: dict[PlacementUnit, int] = {}
        self._number_alike()

    def free(self, unit: PlacementUnit, inventory: Inventory) -> list[Candidate]:
        return _free(self._spots[unit], inventory)

    def on_node(self, unit: PlacementUnit, node: str) -> Sequence[Candidate]:
        return self._on_node.get((unit, node), ())

    def solve(
        self, units: Sequence[PlacementUnit], inventory: Inventory, taken: Sequence[Candidate] = ()
    ) -> list[Candidate] | None:
        """Return spots for these of its units in the room that `taken` has left, or None if none exist.

        Raises StepLimitError if it cannot tell within its steps.
        """
        # On top of what it takes to place the units with no backtracking, which grows with their number.
        straight = len(units) * sum(len(self._shortlist[unit]) for unit in set(units))
        with step_budget.limited(step_budget.SEARCH_STEPS + straight):
            return self._backtrack(units, inventory, taken, is_first=True)

    def _backtrack(
        self,
        units: Sequence[PlacementUnit],
        inventory: Inventory,
        taken: Sequence[Candidate],
        is_first: bool = False,
    ) -> list[Candidate] | None:
        if not units:
            return []
        step_budget.spend(1)
        state = (
            frozenset(
                Counter((self._needs[candidate.device_option], candidate.node) for candidate in taken).items()
            ),
            tuple(sorted(self._kinds[unit] for unit in units)),
        )
        if state in self._dead_ends:
            return None
        candidates = {unit: self._candidates(unit, inventory) for unit in dict.fromkeys(units)}
        unit = min(candidates, key=lambda unit: len(candidates[unit]))
        rest = list(units)
        rest.remove(unit)
        for tries, candidate in enumerate(self._unlike(candidates[unit], units, inventory)):
            is_check_due = tries == (0 if is_first else 1)
            if is_check_due and rest and not bounds.may_fit([candidates[each] for each in units], inventory):
                break
            others = self._backtrack(rest, inventory.minus([candidate.reservation]), [*taken, candidate])
            if others is not None:
                return [candidate, *others]
        self._dead_ends.add(state)
        return None

    def _number_alike(self) -> None:
        """Number the ways by what they need, and the units by what they need on which nodes."""
        needs: list[Reservation] = []
        kinds: dict[Hashable, int] = {}
        for unit, spots in self._spots.items():
            for device_option, need in {
                candidate.device_option: candidate.need for candidate in spots
            }.items():
                if need not in needs:
                    needs.append(need)
                self._needs[device_option] = needs.index(need)
            kind = tuple((self._needs[candidate.device_option], candidate.node) for candidate in spots)
            self._kinds[unit] = kinds.setdefault(kind, len(kinds))

    def _candidates(self, unit: PlacementUnit, inventory: Inventory) -> list[Candidate]:
        spots = self._shortlist[unit]
        for claim in self._claims:
            if inventory.mounts.get(claim) and all(
                claim in option.reservation.volumes for option in unit.options
            ):
                spots = [
                    candidate for node in inventory.mounts[claim] for candidate in self.on_node(unit, node)
                ]
        return _free(spots, inventory)

    def _unlike(
        self, spots: list[Candidate], units: Sequence[PlacementUnit], inventory: Inventory
    ) -> Iterator[Candidate]:
        tried = set()
        for candidate in spots:
            step_budget.spend(len(units))
            here = [self.on_node(unit, candidate.node) for unit in units]
            # More than all the units could use is as good as that much.
            usable: Counter[str] = Counter()
            for spots_here in here:
                for each in spots_here:
                    usable.update(each.need.amounts)
            free = tuple(
                min(inventory.free[candidate.node][name], most) for name, most in usable.items() if most
            )
            mounted = [claim for claim in self._claims if candidate.node in inventory.mounts.get(claim, ())]
            likeness = (
                candidate.device_option,
                free,
                tuple(mounted),
                *(tuple(each.device_option for each in ways) for ways in here),
            )
            if likeness not in tried:
                tried.add(likeness)
                yield candidate


def _free(spots: Sequence[Candidate], inventory: Inventory) -> list[Candidate]:
    step_budget.spend(len(spots))
    return [candidate for candidate in spots if filters.is_free(candidate, inventory)]


def _first(spots: Iterable[Candidate], count: int) -> Iterator[Candidate]:
    """The first few of each way."""
    given: Counter[candidates.DeviceOption] = Counter()
    for candidate in spots:
        given[candidate.device_option] += 1
        if given[candidate.device_option] <= count:
            yield candidate
