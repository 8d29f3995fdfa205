"""The spread of a repeated measurement, and the goal that it is compared with."""

import random
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

_RESAMPLES = 10_000


@dataclass(frozen=True)
class Spread:
    """The middle and the range of a repeated measurement: by default its median, minimum and maximum."""

    median: float
    least: float
    most: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    @classmethod
    def of_ratios(cls, numerators: Iterable[float], denominators: Iterable[float]) -> Self:
        """Return the spread of each round's ratio, so that a drift in the machine's speed cancels out."""
        return cls.of(top / bottom for top, bottom in zip(numerators, denominators, strict=True))

    @classmethod
    def of_ratio_of_sums(cls, numerators: Sequence[float], denominators: Sequence[float]) -> Self:
        """Return the ratio of the sums, and its 95% interval from a bootstrap over the pairs."""
        dice = random.Random(0)
        pairs = list(zip(numerators, denominators, strict=True))
        ratios = []
        for _ in range(_RESAMPLES):
            top, bottom = map(sum, zip(*dice.choices(pairs, k=len(pairs)), strict=True))
            if bottom:
                ratios.append(top / bottom)
        low, *_, high = statistics.quantiles(ratios, n=40)
        return cls(sum(numerators) / sum(denominators), low, high)

    def __str__(self) -> str:
        return (
            f"{_three_digits(self.median)} ({_three_digits(self.least)}\N{EN DASH}{_three_digits(self.most)})"
        )


@dataclass(frozen=True)
class Goal:
    """A bound for the median of a measurement, such as "at least 0.97"."""

    side: Literal["at least", "at most"]
    bound: float

    def is_met_by(self, figure: Spread) -> bool:
        return figure.median >= self.bound if self.side == "at least" else figure.median <= self.bound

    def __str__(self) -> str:
        return f"{self.side} {self.bound:g}"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
