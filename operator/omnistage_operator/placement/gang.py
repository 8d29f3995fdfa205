"""Finds a node for each of several replicas, or for none.

Each in turn, those that need a device first, gets the best spot that still leaves a place for all the rest.
If it cannot be told within the step limit whether they fit at all, StepLimitError is raised.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement import filters, step_budget
from omnistage_operator.placement.candidates import Candidate
from omnistage_operator.placement.scoring import Neighbour, Scorer
from omnistage_operator.placement.search import PlacementSearch

_NOT_COMPARED = "the search reached its step limit before it had compared all places"


class PlacementDecision(NamedTuple):
    """The spot that was chosen for one unit, and why."""

    candidate: Candidate
    why: str
    inventory: Inventory
    """What was free when it was made, for explaining why no earlier accelerator would do."""


def is_possible(units: Sequence[PlacementUnit], inventory: Inventory, refused: filters.Rejections) -> bool:
    return PlacementSearch(units, inventory, refused).solve(units, inventory) is not None


def place(
    units: Sequence[PlacementUnit],
    inventory: Inventory,
    refused: filters.Rejections,
    neighbours: Sequence[Neighbour] = (),
) -> list[PlacementDecision] | None:
    """In the order of the stages. A unit is listed once for each replica that it needs."""
    search = PlacementSearch(units, inventory, refused)
    known = search.solve(units, inventory)
    if known is None:
        return None
    waiting = sorted(units, key=lambda unit: not unit.options[0].group.devices)
    made: list[PlacementDecision] = []
    for position, unit in enumerate(waiting):
        rest = waiting[position + 1 :]
        taken = [decision.candidate for decision in made]
        beside = [*neighbours, *(Neighbour(candidate.unit.stage_ids, candidate.node) for candidate in taken)]
        try:
            candidate, why, known = _choose(search, unit, rest, inventory, taken, beside, known)
        except step_budget.StepLimitError:
            candidate, known = _split(known, unit)
            why = _NOT_COMPARED
        made.append(PlacementDecision(candidate, why, inventory))
        inventory = inventory.minus([candidate.reservation])
    return sorted(made, key=lambda decision: decision.candidate.unit.stage_ids)


def find_misfit(
    units: Sequence[PlacementUnit], inventory: Inventory, refused: filters.Rejections
) -> tuple[list[PlacementUnit], int]:
    """Of units that do not fit, return those that fail alone, or else how many of the first ones fit."""
    search = PlacementSearch(units, inventory, refused)
    alone = [unit for unit in dict.fromkeys(units) if search.solve([unit], inventory) is None]
    if alone:
        return alone, 0
    counts = range(1, len(units))
    return [], bisect.bisect_left(
        counts, True, key=lambda count: search.solve(units[:count], inventory) is None
    )


def _choose(
    search: PlacementSearch,
    unit: PlacementUnit,
    rest: Sequence[PlacementUnit],
    inventory: Inventory,
    taken: Sequence[Candidate],
    beside: Sequence[Neighbour],
    known: list[Candidate],
) -> tuple[Candidate, str, list[Candidate]]:
    """Return the unit's best spot, the reason, and spots for the `rest`. `known` is a solution for all."""
    judge = Scorer(unit, rest, beside, inventory, search)
    ranked = judge.rank(search.free(unit, inventory))
    safe, safe_rest = _split(known, unit)
    for index, (_, candidate) in enumerate(ranked):
        others = (
            safe_rest
            if candidate is safe
            else search.solve(rest, inventory.minus([candidate.reservation]), [*taken, candidate])
        )
        if others is not None:
            return candidate, judge.why(ranked, index), others
    raise AssertionError("The spot of a known solution is always free.")


def _split(spots: list[Candidate], unit: PlacementUnit) -> tuple[Candidate, list[Candidate]]:
    """Return the unit's first spot, and the others."""
    index = next(index for index, candidate in enumerate(spots) if candidate.unit is unit)
    return spots[index], [*spots[:index], *spots[index + 1 :]]
