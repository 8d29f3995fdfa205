"""Which load metrics show that a stage is saturated."""

import math

import pytest

from omnistage_api.contract.load import StageLoad
from omnistage_operator.autoscaling import load_metrics
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget

POD = ScrapeTarget("pod", ("uid", 0), "", 9100, 0)
NOTHING = StageLoad(seconds=0, open=0, admitted=0, refused=0, busy_seconds=0, queue_seconds=0)


def after_ten_seconds(first=NOTHING, **totals):
    last = first.model_copy(update={"seconds": first.seconds + 10} | totals)
    return load_metrics.between({POD: first}, {POD: last}).get(POD)


@pytest.mark.parametrize(
    ("totals", "why"),
    [
        ({"admitted": 10, "busy_seconds": 10, "queue_seconds": 20}, "requests wait 2.0 s in the queue"),
        ({"busy_seconds": 10, "queue_seconds": 50}, "requests wait 10.0 s in the queue"),
        ({"admitted": 30, "refused": 10, "busy_seconds": 10}, "it rejects 25% of requests"),
        ({"busy_seconds": 1, "chunks": 100, "late_chunks": 20}, "20% of its audio is late for playback"),
    ],
)
def test_a_stage_is_saturated(totals, why):
    assert load_metrics.saturation(after_ten_seconds(**totals), 0.5).why == why


@pytest.mark.parametrize(
    "totals",
    [
        {"admitted": 100, "busy_seconds": 10, "queue_seconds": 10},
        {"open": 50, "admitted": 50, "busy_seconds": 1},
        {"open": 50, "admitted": 5, "refused": 20, "busy_seconds": 1, "queue_seconds": 100},
        {"busy_seconds": 5, "chunks": 100, "late_chunks": 1},
    ],
    ids=["busy, but prompt", "waiting on its feeder", "its turns are held by listeners", "one late chunk"],
)
def test_a_stage_is_not_saturated(totals):
    assert load_metrics.saturation(after_ten_seconds(**totals), 0.5) is None


@pytest.mark.parametrize(
    "totals",
    [{"seconds": 3}, {"seconds": 60}, {"admitted": 2}, {"queue_seconds": math.inf}, {"seconds": math.nan}],
)
def test_counters_that_were_reset_stood_still_or_are_not_finite_give_no_metrics(totals):
    assert after_ten_seconds(NOTHING.model_copy(update={"seconds": 60, "admitted": 9}), **totals) is None
