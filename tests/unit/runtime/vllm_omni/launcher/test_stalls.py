"""Which cells count as stalled, on virtual time."""

import pytest

from omnistage_runtime.vllm_omni.launcher import stalls
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

AWAITED = ApiStats(awaiting_output=1)


def engine(stage_id=0, max_running=1, **more):
    return EngineStats(stage_id=stage_id, pid=1, max_running=max_running, **more)


def first_stall(cell_at, api=AWAITED):
    """When, in which stage and how a cell is found stalled within an hour, with a limit of 10 s."""
    watchdog = stalls.StallWatchdog(10)
    for second in range(3600):
        cell = cell_at(second)
        signals = [
            signal for key, each in enumerate(cell) for signal in stalls.engine_signals(key, each, cell, api)
        ]
        if signal := watchdog.check([*signals, stalls.cell_signal(cell, api)], 1):
            return second, signal.stage_id, signal.message
    return None


@pytest.mark.parametrize(
    "cell_at",
    [
        lambda now: [engine(is_in_step=True, steps=now // 9, service_seconds=1)],
        lambda now: [
            engine(is_in_step=True, steps=now, earliest_arrival=5),
            engine(1, earliest_arrival_without_input=5.1),
        ],
        lambda now: [
            engine(steps=now, earliest_arrival=5),
            engine(earliest_arrival=9),
            engine(1, earliest_arrival_without_input=5.1),
        ],
    ],
    ids=["slow steps", "queued at its feeder", "queued at one replica of its feeder"],
)
def test_slow_work_is_no_stall(cell_at):
    assert first_stall(cell_at) is None


def test_a_cell_that_nobody_waits_for_is_not_stalled():
    assert (
        first_stall(
            lambda _: [engine(), engine(1, earliest_arrival_without_input=5)], ApiStats(working_requests=3)
        )
        is None
    )


@pytest.mark.parametrize(
    ("cell_at", "when", "stage_id", "words"),
    [
        (lambda now: [engine(steps=now), engine(is_in_step=True, service_seconds=1)], 10, 0, "step in 10 s"),
        (
            lambda _: [
                engine(earliest_arrival=5, is_in_step=True),
                engine(1, earliest_arrival_without_input=5.1),
            ],
            310,
            0,
            "in 310 s",
        ),
        (
            lambda now: [
                engine(steps=now, earliest_arrival=6 + now),
                engine(1, earliest_arrival_without_input=5),
            ],
            12,
            1,
            "no input",
        ),
        (
            lambda _: [
                engine(),
                engine(1, earliest_arrival=5, earliest_arrival_without_input=5),
                engine(2, earliest_arrival_without_input=6),
            ],
            12,
            1,
            "input",
        ),
        (
            lambda now: [
                engine(steps=now),
                engine(1, earliest_arrival_without_input=now if now % 2 else None),
            ],
            23,
            1,
            "input",
        ),
        (lambda _: [engine(), engine(1)], 14, None, "no engine has made progress in 14 s"),
    ],
    ids=[
        "one replica",
        "a feeder's first request",
        "an edge",
        "the first of two edges",
        "clients that retry",
        "the head",
    ],
)
def test_a_stall_is_attributed_to_the_stage_that_has_it(cell_at, when, stage_id, words):
    found = first_stall(cell_at)
    assert found[:2] == (when, stage_id)
    assert words in found[2]
