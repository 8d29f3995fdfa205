"""Long uploads delay neither speech nor a short question."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from omnistage_runtime.media import audio
from tests.support.runtime import commands
from tests.support.runtime.fake_pipelines import manifest
from tests.support.runtime.payloads import samples, silence
from tests.support.runtime.waits import TIMEOUT_SECONDS, until

pytestmark = pytest.mark.timeout(60)

LONG, SHORT = silence(60, rate=1000), silence(1)


def transcribe(pipeline, data):
    return pipeline.client.audio.transcriptions.create(model="doubles", file=("a.wav", data))


async def test_speech_and_a_question_are_served_while_long_recordings_are_decoded(pipeline, monkeypatch):
    # As if the machine had fewer threads than there are uploads.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    decoding, release, decode = threading.Event(), threading.Event(), audio.decode

    def slow_decode(data, *arguments, **options):
        if data == LONG:
            decoding.set()
            release.wait(TIMEOUT_SECONDS)
        return decode(data, *arguments, **options)

    monkeypatch.setattr(audio, "decode", slow_decode)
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


@pytest.mark.parametrize(("names", "lowered"), [(("ear", "voice"), 1), (("ear",), 0)])
def test_a_transcriber_has_a_lower_priority_only_beside_a_stage_that_speaks(names, lowered, tmp_path):
    (tmp_path / "manifest.yaml").write_text(json.dumps(manifest(names)))
    with commands.run(tmp_path, tmp_path / "manifest.yaml") as command:
        command.url()
        own = psutil.Process().nice()
        family = sorted(command.family(), key=psutil.Process.create_time)
        # The launcher starts the stages in turn.
        assert [index for index, process in enumerate(family) if process.nice() > own] == [1] * lowered
