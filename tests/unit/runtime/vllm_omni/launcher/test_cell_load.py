"""A cell's load and its concurrency limit."""

import pytest

from omnistage_runtime.vllm_omni.launcher import cell_load
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats


def engine(stage_id=0, max_running=1, **more):
    return EngineStats(stage_id=stage_id, pid=1, max_running=max_running, **more)


def test_stages_that_take_turns_do_not_add_up_to_a_busy_cell():
    aggregator = cell_load.CellLoadAggregator(30)
    for second in range(400):
        painting = second % 4 > 0
        aggregator.add(
            [
                ("ar", engine(utilization=not painting)),
                ("dit", engine(1, utilization=painting, waiting=2 * painting)),
            ],
            1,
        )
    load = aggregator.load(400, ApiStats())
    assert (load.stage, load.busy_seconds, load.queue_seconds) == ("dit", pytest.approx(300, abs=1), 600)


@pytest.mark.parametrize(
    ("stages", "limit"),
    [
        ([("talker", 8, 10), ("code2wav", 8, 1)], 32),
        ([("talker", 8, 10), ("talker", 8, 10), ("code2wav", 8, 1)], 65),
        ([("ar", 1, 2), ("dit", 1, 8)], 5),
        ([("dit", 1, 600)], 2),
        ([("dit", 1, None)], 7),
    ],
    ids=["speech", "two talkers", "images", "long videos", "nothing measured"],
)
def test_the_limit_is_what_the_slowest_stage_holds_and_clears_within_the_wait(stages, limit):
    aggregator = cell_load.CellLoadAggregator(30)
    aggregator.add(
        [(name, engine(max_running=max_running, service_seconds=turn)) for name, max_running, turn in stages],
        1,
    )
    assert aggregator.load(1, ApiStats()).limit == limit
