"""Two sides take turns at the same work, and are judged by the ratio within each round."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias, TypeVar

from benchmarks.figures import Goal, Spread
from omnistage_api import Json

Side = TypeVar("Side")
Measurement: TypeAlias = Mapping[str, float]
Measurements: TypeAlias = dict[str, list[Measurement]]


def alternate(
    sides: Mapping[str, Side], rounds: int, turn: Callable[[Side, int], Measurement]
) -> Measurements:
    """They go first by turns. One more round comes before the others, and only warms both up."""
    if rounds % 2:
        raise ValueError(f"In {rounds} rounds, one side would go first more often")
    readings: Measurements = {name: [] for name in sides}
    for number in range(rounds + 1):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            readings[name].append(turn(sides[name], number))
    return {name: each[1:] for name, each in readings.items()}


def rows(work: str, readings: Measurements, goals: Mapping[str, Goal | None]) -> Iterator[Json]:
    """The ratio is the first side's figure over the second's."""
    for measure, goal in goals.items():
        values = {name: [reading[measure] for reading in each] for name, each in readings.items()}
        if min(map(min, values.values())) <= 0:
            raise ValueError(f"No ratio can be taken of {measure}: {values}")
        ratio = Spread.of_ratios(*values.values())
        spreads = {name: Spread.of(each) for name, each in values.items()}
        verdict = {"Ratio": ratio, "Goal": goal, "Met": goal and goal.is_met_by(ratio)}
        yield {"Work": work, "Measure": measure} | spreads | verdict


def streams(count: int) -> str:
    return "1 stream" if count == 1 else f"{count:,} streams"
