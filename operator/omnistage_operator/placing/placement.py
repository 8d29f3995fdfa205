"""Finds a node for each of several replicas, or for none.

Each in turn, those that need a device first, gets the best spot that still leaves a place for all the rest.
If it cannot be told within the step limit whether they fit at all, StepLimitError is raised.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.placing import budget, fit
from omnistage_operator.placing.fit import Spot
from omnistage_operator.placing.preferences import Judge, Neighbour
from omnistage_operator.placing.search import Search
from omnistage_operator.wanted.units import Unit

_NOT_COMPARED = "the search reached its step limit before it had compared all places"


class Decision(NamedTuple):
    """The spot that was chosen for one unit, and why."""

    spot: Spot
    why: str
    room: Inventory
    """What was free when it was made, for explaining why no earlier accelerator would do."""


def is_possible(units: Sequence[Unit], room: Inventory, refused: fit.Refused) -> bool:
    return Search(units, room, refused).solve(units, room) is not None


def place(
    units: Sequence[Unit], room: Inventory, refused: fit.Refused, neighbours: Sequence[Neighbour] = ()
) -> list[Decision] | None:
    """In the order of the stages. A unit is listed once for each replica that it needs."""
    search = Search(units, room, refused)
    known = search.solve(units, room)
    if known is None:
        return None
    waiting = sorted(units, key=lambda unit: not unit.options[0].group.devices)
    made: list[Decision] = []
    for position, unit in enumerate(waiting):
        rest = waiting[position + 1 :]
        taken = [decision.spot for decision in made]
        beside = [*neighbours, *(Neighbour(spot.unit.stage_ids, spot.node) for spot in taken)]
        try:
            spot, why, known = _choose(search, unit, rest, room, taken, beside, known)
        except budget.StepLimitError:
            spot, known = _split(known, unit)
            why = _NOT_COMPARED
        made.append(Decision(spot, why, room))
        room = room.taking([spot.hold])
    return sorted(made, key=lambda decision: decision.spot.unit.stage_ids)


def first_misfits(units: Sequence[Unit], room: Inventory, refused: fit.Refused) -> tuple[list[Unit], int]:
    """Of units that do not fit, return those that fail alone, or else how many of the first ones fit."""
    search = Search(units, room, refused)
    alone = [unit for unit in dict.fromkeys(units) if search.solve([unit], room) is None]
    if alone:
        return alone, 0
    counts = range(1, len(units))
    return [], bisect.bisect_left(counts, True, key=lambda count: search.solve(units[:count], room) is None)


def _choose(
    search: Search,
    unit: Unit,
    rest: Sequence[Unit],
    room: Inventory,
    taken: Sequence[Spot],
    beside: Sequence[Neighbour],
    known: list[Spot],
) -> tuple[Spot, str, list[Spot]]:
    """Return the unit's best spot, the reason, and spots for the `rest`. `known` is a solution for all."""
    judge = Judge(unit, rest, beside, room, search)
    ranked = judge.rank(search.free(unit, room))
    safe, safe_rest = _split(known, unit)
    for index, (_, spot) in enumerate(ranked):
        others = safe_rest if spot is safe else search.solve(rest, room.taking([spot.hold]), [*taken, spot])
        if others is not None:
            return spot, judge.why(ranked, index), others
    raise AssertionError("The spot of a known solution is always free.")


def _split(spots: list[Spot], unit: Unit) -> tuple[Spot, list[Spot]]:
    """Return the unit's first spot, and the others."""
    index = next(index for index, spot in enumerate(spots) if spot.unit is unit)
    return spots[index], [*spots[:index], *spots[index + 1 :]]
