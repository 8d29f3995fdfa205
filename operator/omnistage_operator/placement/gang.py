"""Gang scheduling: finds a node for every unit of a gang, or for none.

A unit is the stages that must share a node, in one pod or several. Pass a unit once for each of its replicas.
The units are placed one by one, starting with those that need a device. Each gets the candidate with the best
score that still lets the rest fit. The functions raise StepLimitError if they cannot tell within the step
limit whether the gang fits at all.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement import step_budget
from omnistage_operator.placement.candidates import Candidate
from omnistage_operator.placement.filters import Rejections
from omnistage_operator.placement.scoring import Neighbour, Scorer
from omnistage_operator.placement.search import PlacementSearch

_BETTER_NODE_NEEDED = "a better node would leave no capacity for another stage"
_NOT_COMPARED = "the search reached its step limit before it had compared all nodes"


class PlacementDecision(NamedTuple):
    """The candidate that was chosen for one unit, and why."""

    candidate: Candidate
    why: str
    inventory: Inventory
    """The capacity that was free at the time, which explains why no earlier accelerator was chosen."""


class BlockingUnits(NamedTuple):
    """The part of a gang that keeps it from fitting."""

    unplaceable: list[PlacementUnit]
    """The units that do not fit even alone."""
    fitting_count: int = 0
    """If every unit fits alone, how many of the first units fit together."""


class _Choice(NamedTuple):
    candidate: Candidate
    why: str
    solution: list[Candidate]
    """Candidates for the remaining units that fit beside this one."""


def is_possible(units: Sequence[PlacementUnit], inventory: Inventory, rejections: Rejections) -> bool:
    """Return whether the units fit together. This is cheaper than `place`, because nothing is scored."""
    return PlacementSearch(units, inventory, rejections).solve(units, inventory) is not None


def place(
    units: Sequence[PlacementUnit],
    inventory: Inventory,
    rejections: Rejections,
    neighbours: Sequence[Neighbour] = (),
) -> list[PlacementDecision] | None:
    """Return a decision for each unit, in the order of the stages, or None if they do not fit together.

    `neighbours` are the pipeline's pods that already have a node.
    """
    search = PlacementSearch(units, inventory, rejections)
    solution = search.solve(units, inventory)
    if solution is None:
        return None
    queue = sorted(units, key=lambda unit: not unit.options[0].group.devices)
    decisions: list[PlacementDecision] = []
    for position, unit in enumerate(queue):
        rest = queue[position + 1 :]
        placed = [decision.candidate for decision in decisions]
        fallback = _choice_from_solution(solution, unit)
        try:
            choice = _best_choice(search, rest, inventory, placed, neighbours, fallback)
        except step_budget.StepLimitError:
            choice = fallback
        decisions.append(PlacementDecision(choice.candidate, choice.why, inventory))
        inventory = inventory.minus([choice.candidate.reservation])
        solution = choice.solution
    return sorted(decisions, key=lambda decision: decision.candidate.unit.stage_ids)


def find_blocking_units(
    units: Sequence[PlacementUnit], inventory: Inventory, rejections: Rejections
) -> BlockingUnits:
    """Return the units that keep a gang from fitting."""
    search = PlacementSearch(units, inventory, rejections)
    unplaceable = [unit for unit in dict.fromkeys(units) if search.solve([unit], inventory) is None]
    if unplaceable:
        return BlockingUnits(unplaceable)

    def is_too_many(count: int) -> bool:
        return search.solve(units[:count], inventory) is None

    return BlockingUnits([], fitting_count=bisect.bisect_left(range(1, len(units)), True, key=is_too_many))


def _choice_from_solution(solution: list[Candidate], unit: PlacementUnit) -> _Choice:
    """Return the choice that a known solution makes for the unit, which needs no further search."""
    index = next(index for index, candidate in enumerate(solution) if candidate.unit is unit)
    return _Choice(solution[index], _NOT_COMPARED, [*solution[:index], *solution[index + 1 :]])


def _best_choice(
    search: PlacementSearch,
    rest: Sequence[PlacementUnit],
    inventory: Inventory,
    placed: Sequence[Candidate],
    neighbours: Sequence[Neighbour],
    fallback: _Choice,
) -> _Choice:
    """Return the best candidate for the fallback's unit that still lets the `rest` fit."""
    unit = fallback.candidate.unit
    new_neighbours = [Neighbour(candidate.unit.stage_ids, candidate.node) for candidate in placed]
    scorer = Scorer(unit, rest, [*neighbours, *new_neighbours], inventory, search)
    ranked = scorer.rank(search.free_groups(unit, inventory))
    for index, scored in enumerate(ranked):
        candidate = scored.candidate
        solution: list[Candidate] | None
        if candidate == fallback.candidate:
            solution = fallback.solution
        else:
            solution = search.solve(rest, inventory.minus([candidate.reservation]), [*placed, candidate])
        if solution is not None:
            why = _BETTER_NODE_NEEDED if index else scorer.explain(scored, ranked)
            return _Choice(candidate, why, solution)
    raise AssertionError("The candidate of a known solution is always free.")
