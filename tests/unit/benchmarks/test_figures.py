"""The arithmetic that the benchmarks' figures rest on."""

import numpy as np
import pytest

from benchmarks import comparison
from benchmarks.figures import Goal, Spread
from benchmarks.serving import clients, noop_engines, uploads
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.native import audio
from tests.support.runtime.payloads import stream


def test_sides_go_first_by_turns_and_the_first_round_is_not_counted():
    order = []

    def turn(side, number):
        order.append(side)
        return {"round": number}

    readings = comparison.alternate({"ours": "a", "theirs": "b"}, 2, turn)
    assert "".join(order) == "abbaab"
    assert readings == {"ours": [{"round": 1}, {"round": 2}], "theirs": [{"round": 1}, {"round": 2}]}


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
    readings = {"ours": [{"x": n} for n in (2, 30, 4)], "theirs": [{"x": n} for n in (1, 10, 8)]}
    (row,) = comparison.rows("work", readings, {"x": goal})
    assert (row["ours"], row["Ratio"], row["Met"]) == (Spread(4, 2, 30), Spread(2, 0.5, 3), met)


async def test_a_chunk_s_delay_runs_until_its_last_byte(monkeypatch):
    times = iter([1_000_000_000, 2_000_000_000])
    monkeypatch.setattr(noop_engines.time, "monotonic_ns", lambda: next(times))
    codes = noop_engines.Source(None).generate({}, stream([Chunk(noop_engines.request(2)["input"])]))
    pcm = b"".join(
        [audio.AudioEncoder("pcm").add(each) async for each in noop_engines.Voice(None).generate({}, codes)]
    )
    answer = clients.Answer(0, [(1.5, pcm[:959]), (2.25, pcm[959:960]), (2.5, pcm[960:])])
    assert np.array_equal(noop_engines.timings(answer, 2), [[1, 2], [2.25, 2.5]])
    with pytest.raises(RuntimeError, match="2 chunks came where 3"):
        noop_engines.timings(answer, 3)


@pytest.mark.parametrize(("second_piece_at", "gaps"), [(2.04, 0), (2.06, 1)])
def test_a_gap_is_audio_that_comes_after_the_buffer_has_run_out(second_piece_at, gaps):
    one_second = bytes(12_000)
    assert uploads.gaps(clients.Answer(0, [(1, one_second), (second_piece_at, one_second)])) == gaps
