"""Compares two systems that do the same work in alternating order, by the ratio within each round."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias, TypeVar

from benchmarks.figures import Goal, Spread
from omnistage_api import Json

Side = TypeVar("Side")
Measurement: TypeAlias = Mapping[str, float]
"""One side's values in one round, by the name of the measure."""
Measurements: TypeAlias = dict[str, list[Measurement]]
"""The measurements of all rounds, by the name of the side."""


def alternate(
    sides: Mapping[str, Side], rounds: int, run: Callable[[Side, int], Measurement]
) -> Measurements:
    """Call `run(side, round_number)` for each side in each round, and reverse the order after each round.

    An extra first round warms both sides up, and is not returned.
    """
    if rounds % 2:
        raise ValueError(f"In {rounds} rounds, one side would go first more often")
    measurements: Measurements = {name: [] for name in sides}
    order = list(sides)
    for number in range(rounds + 1):
        for name in order:
            measurements[name].append(run(sides[name], number))
        order.reverse()
    return {name: by_round[1:] for name, by_round in measurements.items()}


def rows(work: str, measurements: Measurements, goals: Mapping[str, Goal | None]) -> Iterator[Json]:
    """Yield a table row for each measure in `goals`. Its ratio is the first side's over the second's."""
    for measure, goal in goals.items():
        values = {}
        for name, by_round in measurements.items():
            values[name] = [measurement[measure] for measurement in by_round]
        if min(map(min, values.values())) <= 0:
            raise ValueError(f"No ratio can be taken of {measure}: {values}")
        ratio = Spread.of_ratios(*values.values())
        spreads = {name: Spread.of(side_values) for name, side_values in values.items()}
        verdict = {"Ratio": ratio, "Goal": goal, "Met": goal and goal.is_met_by(ratio)}
        yield {"Work": work, "Measure": measure} | spreads | verdict


def streams(count: int) -> str:
    """Return a label such as "4 streams"."""
    return "1 stream" if count == 1 else f"{count:,} streams"
