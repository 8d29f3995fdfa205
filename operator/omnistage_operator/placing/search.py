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

from omnistage_operator.capacity.inventory import Hold, Inventory
from omnistage_operator.placing import budget, fit, totals
from omnistage_operator.placing.fit import Spot
from omnistage_operator.wanted.units import Unit


class Search:
    """The spots that are free for some units, and a search among them that spends from the `budget`."""

    def __init__(self, units: Sequence[Unit], room: Inventory, refused: fit.Refused) -> None:
        """A unit is listed once for each of its replicas."""
        self._spots: dict[Unit, list[Spot]] = {}
        for unit in dict.fromkeys(units):
            budget.spend(len(room.nodes))
            self._spots[unit] = [spot for spot in fit.allowed(unit, room, refused) if fit.is_free(spot, room)]
        self._on_node: dict[tuple[Unit, str], list[Spot]] = defaultdict(list)
        for unit, spots in self._spots.items():
            for spot in spots:
                self._on_node[unit, spot.node].append(spot)
        self._claims = {
            claim
            for unit in self._spots
            for option in unit.options
            for claim in (option.hold.volumes if self._spots[unit] else ())
            if claim in room.volumes and not room.volumes[claim].travels
        }
        # A volume ties units to one node, so that any node may be the only one that will do.
        self._shortlist = (
            self._spots
            if self._claims
            else {unit: list(_first(spots, len(units))) for unit, spots in self._spots.items()}
        )
        self._dead_ends: set[Hashable] = set()
        self._needs: dict[fit.Way, int] = {}
        self._kinds: dict[Unit, int] = {}
        self._number_alike()

    def free(self, unit: Unit, room: Inventory) -> list[Spot]:
        return _free(self._spots[unit], room)

    def on_node(self, unit: Unit, node: str) -> Sequence[Spot]:
        return self._on_node.get((unit, node), ())

    def solve(self, units: Sequence[Unit], room: Inventory, taken: Sequence[Spot] = ()) -> list[Spot] | None:
        """Return spots for these of its units in the room that `taken` has left, or None if none exist.

        Raises StepLimitError if it cannot tell within its steps.
        """
        # On top of what it takes to place the units with no backtracking, which grows with their number.
        straight = len(units) * sum(len(self._shortlist[unit]) for unit in set(units))
        with budget.limited(budget.SEARCH_STEPS + straight):
            return self._backtrack(units, room, taken, is_first=True)

    def _backtrack(
        self, units: Sequence[Unit], room: Inventory, taken: Sequence[Spot], is_first: bool = False
    ) -> list[Spot] | None:
        if not units:
            return []
        budget.spend(1)
        state = (
            frozenset(Counter((self._needs[spot.way], spot.node) for spot in taken).items()),
            tuple(sorted(self._kinds[unit] for unit in units)),
        )
        if state in self._dead_ends:
            return None
        candidates = {unit: self._candidates(unit, room) for unit in dict.fromkeys(units)}
        unit = min(candidates, key=lambda unit: len(candidates[unit]))
        rest = list(units)
        rest.remove(unit)
        for tries, spot in enumerate(self._unlike(candidates[unit], units, room)):
            is_check_due = tries == (0 if is_first else 1)
            if is_check_due and rest and not totals.may_fit([candidates[each] for each in units], room):
                break
            others = self._backtrack(rest, room.taking([spot.hold]), [*taken, spot])
            if others is not None:
                return [spot, *others]
        self._dead_ends.add(state)
        return None

    def _number_alike(self) -> None:
        """Number the ways by what they need, and the units by what they need on which nodes."""
        needs: list[Hold] = []
        kinds: dict[Hashable, int] = {}
        for unit, spots in self._spots.items():
            for way, need in {spot.way: spot.need for spot in spots}.items():
                if need not in needs:
                    needs.append(need)
                self._needs[way] = needs.index(need)
            kind = tuple((self._needs[spot.way], spot.node) for spot in spots)
            self._kinds[unit] = kinds.setdefault(kind, len(kinds))

    def _candidates(self, unit: Unit, room: Inventory) -> list[Spot]:
        spots = self._shortlist[unit]
        for claim in self._claims:
            if room.mounts.get(claim) and all(claim in option.hold.volumes for option in unit.options):
                spots = [spot for node in room.mounts[claim] for spot in self.on_node(unit, node)]
        return _free(spots, room)

    def _unlike(self, spots: list[Spot], units: Sequence[Unit], room: Inventory) -> Iterator[Spot]:
        seen = set()
        for spot in spots:
            budget.spend(len(units))
            here = [self.on_node(unit, spot.node) for unit in units]
            # More than all the units could use is as good as that much.
            usable: Counter[str] = Counter()
            for spots_here in here:
                for each in spots_here:
                    usable.update(each.need.amounts)
            free = tuple(min(room.free[spot.node][name], most) for name, most in usable.items() if most)
            mounted = [claim for claim in self._claims if spot.node in room.mounts.get(claim, ())]
            likeness = spot.way, free, tuple(mounted), *(tuple(each.way for each in ways) for ways in here)
            if likeness not in seen:
                seen.add(likeness)
                yield spot


def _free(spots: Sequence[Spot], room: Inventory) -> list[Spot]:
    budget.spend(len(spots))
    return [spot for spot in spots if fit.is_free(spot, room)]


def _first(spots: Iterable[Spot], count: int) -> Iterator[Spot]:
    """The first few of each way."""
    given: Counter[fit.Way] = Counter()
    for spot in spots:
        given[spot.way] += 1
        if given[spot.way] <= count:
            yield spot
