"""The threads that run bulk work."""

import asyncio
import contextvars
import threading
import time

import pytest

from omnistage_runtime import bulk
from omnistage_runtime.media import audio
from tests.support.runtime.payloads import silence
from tests.support.runtime.waits import TIMEOUT_SECONDS, until

LARGE = bulk.SMALL_BYTES + 1


async def test_a_job_sees_its_callers_context_and_gives_its_result_or_error() -> None:
    request = contextvars.ContextVar[str]("request")
    request.set("mine")
    assert await bulk.run(lambda: request.get(), size=0) == "mine"
    with pytest.raises(ValueError, match="invalid literal"):
        await bulk.run(int, "seven", size=LARGE)


async def test_large_jobs_hold_up_neither_small_ones_nor_the_default_executor() -> None:
    all_busy, release = threading.Event(), threading.Event()
    started: list[int] = []

    def block(number: int) -> None:
        started.append(number)
        if len(started) == bulk.LARGE_JOB_THREADS:
            all_busy.set()
        release.wait(30)

    jobs = [asyncio.create_task(bulk.run(block, number, size=LARGE)) for number in range(64)]
    try:
        async with asyncio.timeout(10):
            await asyncio.to_thread(all_busy.wait)
            assert await bulk.run(len, "small", size=5) == 5
            assert await asyncio.to_thread(len, "stream") == 6
        for job in jobs[-10:]:
            job.cancel()
        await asyncio.wait(jobs[-10:])
        assert len(started) == bulk.LARGE_JOB_THREADS
    finally:
        all_busy.set()
        release.set()
    await asyncio.wait(jobs)
    assert sorted(started) == list(range(54))


async def test_a_cancelled_job_stops_at_its_checkpoint_before_its_caller_goes_on() -> None:
    started, ended = threading.Event(), threading.Event()

    def work() -> None:
        started.set()
        try:
            for _ in range(1000):
                ended.wait(0.01)
                bulk.checkpoint()
            pytest.fail("The job ran to its end.")
        except asyncio.CancelledError:
            ended.set()
            raise

    job = asyncio.create_task(bulk.run(work, size=LARGE))
    await asyncio.to_thread(started.wait)
    job.cancel()
    with pytest.raises(asyncio.CancelledError):
        await job
    assert ended.is_set()


async def test_a_recording_is_not_decoded_for_a_client_that_has_left(pipeline, monkeypatch):
    decoding, stopped = threading.Event(), threading.Event()

    def endless_decode(*_, **__):
        decoding.set()
        try:
            for _ in range(100 * TIMEOUT_SECONDS):
                time.sleep(0.01)
                bulk.checkpoint()
        except asyncio.CancelledError:
            stopped.set()
            raise

    monkeypatch.setattr(audio, "decode", endless_decode)
    create = pipeline.client.audio.transcriptions.create
    upload = asyncio.ensure_future(create(model="doubles", file=("a.wav", silence(1))))
    await until(decoding.is_set)
    upload.cancel()
    await until(stopped.is_set, 10)
