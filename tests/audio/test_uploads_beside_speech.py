"""Long uploads delay neither speech nor a short question."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from omnistage_runtime.media import sounds
from tests.runtime.support import PATIENCE, samples, silence, until

pytestmark = pytest.mark.timeout(60)

LONG, SHORT = silence(60, rate=1000), silence(1)


def transcribe(pipeline, data):
    return pipeline.client.audio.transcriptions.create(model="doubles", file=("a.wav", data))


async def test_speech_and_a_question_are_served_while_long_recordings_are_decoded(pipeline, monkeypatch):
    # As if the machine had fewer threads than there are uploads.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    decoding, release, decode = threading.Event(), threading.Event(), sounds.decode

    def slow_decode(data, *arguments, **options):
        if data == LONG:
            decoding.set()
            release.wait(PATIENCE)
        return decode(data, *arguments, **options)

    monkeypatch.setattr(sounds, "decode", slow_decode)
    uploads = asyncio.gather(*(transcribe(pipeline, LONG) for _ in range(12)))
    try:
        await until(decoding.is_set)
        async with asyncio.timeout(10):
            speech = await pipeline.http.post("/v1/audio/speech", json={"input": "one two three"})
            question = await transcribe(pipeline, SHORT)
    finally:
        release.set()
        transcripts = await uploads
    assert len(samples(speech.content)[1]) / 24_000 == pytest.approx(0.35, abs=0.06)
    assert question.text == "1.0 seconds"
    assert {transcript.text for transcript in transcripts} == {"60.0 seconds"}
