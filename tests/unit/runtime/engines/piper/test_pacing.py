"""Who gets the thread of a model that speaks a sentence at a time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from omnistage_runtime.engines.piper import pacing


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(pacing, "_RESERVATION_SECONDS", 0.01)
    with ThreadPoolExecutor(1) as thread:
        yield pacing.DeadlineExecutor(thread)


async def speak(worker, name, sentences, order):
    pace = pacing.PlaybackDeadline()
    for seconds in sentences:
        await worker.run(pace, str)
        await worker.run(pace, order.append, name)
        with pace.sending(seconds):
            await asyncio.sleep(0)


async def test_a_burst_waits_until_each_stream_before_it_has_a_lead(worker):
    order, sentences = [], {"a": [0.5, 0.5, 100, 1], "b": [0.5, 50, 1], "c": [200]}
    await asyncio.gather(*(speak(worker, name, each, order) for name, each in sentences.items()))
    assert "".join(order) == "aaabbcba"


@pytest.mark.parametrize("turns", range(5))
async def test_a_request_that_is_aborted_at_any_moment_holds_up_no_other(worker, turns):
    order = []
    first, second, last = (asyncio.create_task(speak(worker, name, [1], order)) for name in "abc")
    for _ in range(turns):
        await asyncio.sleep(0)
    first.cancel()
    second.cancel()
    await asyncio.wait_for(last, 30)
    assert order[-1] == "c"
