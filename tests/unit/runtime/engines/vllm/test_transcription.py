"""How many of vLLM's sequence slots long recordings may take. The model is a fake that the test can pause."""

import asyncio
import collections
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

from omnistage_runtime import chunks
from tests.support.runtime.waits import until, with_timeout

pytestmark = pytest.mark.models

WINDOW_SECONDS = 2


class FakeModel:
    """The parts of a vLLM model class that the engine reads."""

    supported_languages = MappingProxyType({"en": "English"})
    no_space_languages = ()
    supports_explicit_language_detection = False
    get_other_languages = dict
    post_process_output = str

    @staticmethod
    def get_speech_to_text_config(*_):
        return SimpleNamespace(
            sample_rate=chunks.INPUT_SAMPLE_RATE, allow_audio_chunking=True, max_audio_clip_s=WINDOW_SECONDS
        )


@pytest.fixture
def start_engine(monkeypatch):
    """Start an engine. Its windows of long recordings stay in the model until `may_finish` is set."""
    from omnistage_runtime.engines.vllm import base, output_chunks, transcription

    monkeypatch.setattr(base.VllmEngine, "__init__", lambda *_: None)
    monkeypatch.setattr(transcription, "get_model_cls", lambda _: FakeModel)
    monkeypatch.setattr(transcription, "supports_transcription", lambda _: True)

    class Engine(transcription.TranscriptionEngine):
        def __init__(self, max_num_seqs):
            self.llm = SimpleNamespace(
                model_config=SimpleNamespace(hf_config=SimpleNamespace(model_type="fake")),
                vllm_config=SimpleNamespace(scheduler_config=SimpleNamespace(max_num_seqs=max_num_seqs)),
            )
            super().__init__(None)
            self.may_finish = asyncio.Event()
            self.windows_started = collections.Counter()

        async def _transcribe_window(self, window, language, params):
            self.windows_started[params["name"]] += 1
            if params["name"] != "short":
                await self.may_finish.wait()
            return transcription._WindowResult("word", [], output_chunks.usage(1, 1), 0, filled_context=False)

    return Engine


async def transcribe(engine, name, seconds):
    async def inputs():
        yield chunks.audio(np.ones(seconds * chunks.INPUT_SAMPLE_RATE), chunks.INPUT_SAMPLE_RATE)

    (transcript,) = [chunk.text async for chunk in engine.generate({"name": name}, inputs())]
    return transcript


@pytest.mark.parametrize(("max_num_seqs", "cap"), [(1, 1), (4, 2), (5, 3)])
async def test_long_recordings_take_half_of_the_slots_and_a_short_clip_passes_them(
    start_engine, max_num_seqs, cap
):
    engine = start_engine(max_num_seqs)
    long = [asyncio.create_task(transcribe(engine, number, WINDOW_SECONDS + 1)) for number in range(6)]
    await until(lambda: engine.windows_started)
    assert await with_timeout(transcribe(engine, "short", WINDOW_SECONDS)) == "word"
    assert list(engine.windows_started) == [*range(cap), "short"]

    engine.may_finish.set()
    assert await with_timeout(asyncio.gather(*long)) == ["word word"] * 6


async def test_an_aborted_long_recording_frees_its_slot(start_engine):
    engine = start_engine(max_num_seqs=2)
    first = asyncio.create_task(transcribe(engine, "first", WINDOW_SECONDS + 1))
    second = asyncio.create_task(transcribe(engine, "second", WINDOW_SECONDS + 1))
    await until(lambda: engine.windows_started)
    assert list(engine.windows_started) == ["first"]

    first.cancel()
    await until(lambda: "second" in engine.windows_started)
    engine.may_finish.set()
    assert await with_timeout(second) == "word word"
