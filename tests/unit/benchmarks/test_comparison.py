"""The order of a comparison's rounds, and its ratios."""

import pytest

from benchmarks import comparison
from benchmarks.figures import Goal, Spread


def test_sides_go_first_by_turns_and_the_first_round_is_not_counted():
    order = []

    def run(side, number):
        order.append(side)
        return {"round": number}

    measurements = comparison.alternate({"ours": "a", "theirs": "b"}, 2, run)
    assert "".join(order) == "abbaab"
    assert measurements == {"ours": [{"round": 1}, {"round": 2}], "theirs": [{"round": 1}, {"round": 2}]}


@pytest.mark.parametrize(
    ("goal", "met"),
    [
        (Goal("at least", 2), True),
        (Goal("at least", 2.1), False),
        (Goal("at most", 1.9), False),
        (None, None),
    ],
)
def test_the_ratio_is_taken_within_each_round(goal, met):
    measurements = {"ours": [{"x": n} for n in (2, 30, 4)], "theirs": [{"x": n} for n in (1, 10, 8)]}
    (row,) = comparison.rows("work", measurements, {"x": goal})
    assert (row["ours"], row["Ratio"], row["Met"]) == (Spread(4, 2, 30), Spread(2, 0.5, 3), met)
