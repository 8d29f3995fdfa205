"""Far more streams than a cold decoder can serve, with and without a hint of their length."""

import asyncio
import contextlib

import numpy as np
import pytest

from omnistage_runtime.engines.code2wav import scheduler
from omnistage_runtime.errors import BusyError
from tests.support.code2wav.harness import BlurEngine, context, listen, utterance

SENTENCE = np.ones((30, 2), int)
SENTENCE_SECONDS = 3
# The decoder can then just keep up with six listeners.
FRAME_COST = 0.0125
LATE = "refused late"


@pytest.fixture
async def engine():
    with contextlib.closing(BlurEngine(context(), frame_cost=FRAME_COST)) as engine:
        await listen(engine, [utterance(SENTENCE)])
        engine.meter.reset()
        yield engine


async def hear(engine, sentences, slowdown=1, hint=None):
    """The seconds of gaps in one request; or None if it is refused, or LATE if only after its admission."""

    async def inputs():
        for _ in range(sentences):
            yield utterance(SENTENCE)

    heard, gaps, dry_at = 0, 0, None
    params = {"expected_seconds": hint and hint * sentences * SENTENCE_SECONDS}
    try:
        engine.admit(params)
    except BusyError:
        return None
    try:
        with engine.hold(params):
            async for chunk in engine.generate(params, inputs()):
                now, seconds = engine.codec.now, len(chunk.tensors["audio"]) / chunk.meta["sample_rate"]
                gaps += max(0, now - (dry_at or now))
                heard, dry_at = heard + seconds, max(now, dry_at or now) + seconds
                if heard > 30:
                    engine.codec.frame_cost = FRAME_COST * slowdown
    except BusyError:
        assert not heard
        return LATE
    assert heard == pytest.approx(sentences * SENTENCE_SECONDS)
    return gaps


@pytest.fixture(autouse=True)
def _passes_run_on_the_loop(monkeypatch):
    """Or the clock, which a pass moves, could jump between a sound's delivery and its being heard."""

    def in_turn(loop, _, work, *given):
        done = loop.create_future()
        loop.call_soon(loop.call_soon, lambda: done.set_result(work(*given)))
        return done

    monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", in_turn)


@pytest.mark.parametrize(("sentences", "slowdown"), [(1, 1), (5, 1), (40, 1), (40, 1.4)])
async def test_those_admitted_of_a_cold_burst_play_with_no_gap(engine, sentences, slowdown):
    gaps = await asyncio.gather(*(hear(engine, sentences, slowdown) for _ in range(60)))
    assert set(gaps) == ({0, None, LATE} if sentences == 40 else {0, None})
    assert gaps.count(0) >= 4
    assert engine.meter.busy_seconds == pytest.approx(engine.codec.now, abs=1)
    assert engine.meter.queue_seconds > 0
    assert (engine.meter.busy, engine.meter.waiting) == (0, 0)


@pytest.mark.parametrize("hint", [0.7, 1, 1.5])
@pytest.mark.parametrize("sentences", [1, 5, 40])
async def test_with_a_rough_hint_every_rejection_is_at_admission(engine, sentences, hint):
    gaps = await asyncio.gather(*(hear(engine, sentences, hint=hint) for _ in range(60)))
    assert set(gaps) == {0, None}
    assert gaps.count(0) >= 4


@pytest.mark.parametrize(("load", "endings"), [(0.5, {0}), (10, {0, None})])
async def test_a_steady_flow_of_mixed_lengths_is_rejected_only_beyond_capacity(engine, load, endings):
    lengths, asked = [1, 5, 1, 12, 2] * 12, []
    for sentences in lengths:
        asked.append(asyncio.create_task(hear(engine, sentences, hint=1)))
        due = engine.codec.now + sum(lengths) / len(lengths) * SENTENCE_SECONDS / 6 / load
        while engine.codec.now < due and not all(task.done() for task in asked):  # noqa: ASYNC110
            await asyncio.sleep(0)
        engine.codec.now = max(engine.codec.now, due)
    assert set(await asyncio.gather(*asked)) == endings


async def test_they_would_stutter_if_all_that_were_admitted_started(engine, monkeypatch):
    monkeypatch.setattr(scheduler.DeadlineScheduler, "without_slot", lambda *_: [])
    assert set(await asyncio.gather(*(hear(engine, 40, 1.4) for _ in range(60)))) - {0, None, LATE}
    assert 0 < engine.meter.late_chunks < engine.meter.chunks


async def test_once_requests_have_proved_long_only_one_known_to_be_short_is_admitted(engine):
    playing = [asyncio.create_task(hear(engine, 40)) for _ in range(4)]
    while engine.codec.now < 20:  # noqa: ASYNC110
        await asyncio.sleep(0)
    with pytest.raises(BusyError, match="stutter"):
        engine.admit({})
    assert await hear(engine, 1, hint=1) == 0
    assert await asyncio.gather(*playing) == [0] * 4


async def test_streams_with_no_input_do_not_block_admission(engine):
    async def pausing():
        yield utterance(SENTENCE)
        await asyncio.Future()

    async with contextlib.AsyncExitStack() as stack:
        for _ in range(10):
            sounds = await stack.enter_async_context(contextlib.aclosing(engine.generate({}, pausing())))
            heard = 0
            while heard < 2 * len(SENTENCE):
                heard += len((await asyncio.wait_for(anext(sounds), 5)).tensors["audio"])
            engine.codec.now += 10
        assert await hear(engine, 40) == 0


async def test_a_stream_that_waits_for_its_upstream_stage_is_neither_work_nor_queue_nor_late(engine):
    async def slowly():
        for _ in range(3):
            yield utterance(SENTENCE)
            await asyncio.sleep(0.01)
            engine.codec.now += 100

    await listen(engine, slowly())
    assert engine.meter.busy_seconds < 3
    assert (engine.meter.queue_seconds, engine.meter.late_chunks) == (0, 0)
    assert engine.meter.chunks > 3
