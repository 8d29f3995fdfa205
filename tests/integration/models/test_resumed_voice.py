"""The real models of deploy/voice.yaml, whose stages die in mid-stream."""

import asyncio
import contextlib
import os
from unittest import mock

import numpy as np
import pytest
import yaml

from hack import paths
from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native import dispatcher
from tests.support.runtime import commands, faults, payloads

pytestmark = pytest.mark.models

TEXT = "The sky is blue by day. At night it is black. Then the stars come out. Good night."
SPEAKING = ("acoustic", "code2wav")


@pytest.fixture
async def voice(serve, monkeypatch):
    """Starts some of the stages. Keywords are the acoustic model's sampling parameters."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    async def start(names=SPEAKING, **scales):
        written = yaml.safe_load((paths.ROOT / "deploy" / "voice.yaml").read_text())
        written["spec"]["deploy"]["stages"][2]["default_sampling_params"] = scales
        pipeline = await serve(written, without=("transcriber", "thinker", *SPEAKING))
        for name in names:
            stack.callback((await pipeline.add(name)).engine.close)
        return pipeline

    with contextlib.ExitStack() as stack, mock.patch.dict(os.environ, commands._ENV):
        yield start


async def speak(pipeline, request="r"):
    passage = dispatcher.RequestDispatcher(
        pipeline.replicas, "speech", dispatcher.stage_calls((2, 3), {}), [Chunk(TEXT)], id=request
    )
    return np.concatenate([chunk.tensors["audio"] async for _, chunk in passage.outputs()])


@pytest.mark.parametrize("scales", [{"noise_scale": 0, "noise_w_scale": 0}, {}], ids=["steady", "noisy"])
async def test_piper_s_sound_is_that_of_an_undisturbed_run(voice, scales):
    pipeline = await voice(**scales)
    expected = await speak(pipeline)

    async def both():
        await asyncio.gather(*map(pipeline.add_sharing_engine, SPEAKING))
        await pipeline.kill(*SPEAKING)

    for name, points, strike in (
        ("code2wav", [1, 3, 5, 7], None),
        ("acoustic", [1, 3], None),
        ("code2wav", [2], both),
    ):
        with faults.counting_resumptions() as outcomes:
            async with faults.killing(pipeline, name, points, strike):
                np.testing.assert_allclose(await speak(pipeline), expected, atol=1e-4)
        assert outcomes == {"resumed": len(points)}
    if not scales:
        assert not np.array_equal(await speak(pipeline, "another"), expected)


async def test_a_sentence_that_comes_out_differently_is_not_joined_to_its_beginning(voice, monkeypatch):
    pipeline = await voice()
    monkeypatch.setattr(resuming, "seed", iter(range(2)).__next__)
    async with faults.killing(pipeline, "code2wav", [1]):
        with pytest.raises(RequestError, match="code2wav got or made the second time differs"):
            await speak(pipeline)


async def test_a_resumed_stream_s_next_sentence_goes_before_new_requests_that_came_first(voice):
    engine, order = (await voice(["acoustic"])).engine("acoustic"), []

    async def listen(name, method, *past):
        async for chunk in method({}, payloads.stream([Chunk("One. Two.")]), *past):
            order.append((name, chunk.mark))

    await listen("first", engine.generate)
    past = resuming.Past(resuming.EmittedChunks(), order[0][1])
    order.clear()
    await asyncio.gather(
        *(listen("new", engine.generate) for _ in range(3)), listen("old", engine.take_up, past)
    )
    assert order[0][0] == "old"


@pytest.mark.slow
async def test_whisper_goes_on_at_the_window_that_it_had_come_to(voice):
    pipeline = await voice(("transcriber", *SPEAKING), noise_scale=0, noise_w_scale=0)
    sound = np.tile(np.concatenate([await speak(pipeline), np.zeros(22_050 * 8)]), 3)
    file = "a.wav", payloads.wav((sound * 32_767).astype("<i2").tobytes(), 22_050)
    pipeline.client.timeout = 600

    async def transcribe():
        events = await pipeline.client.audio.transcriptions.create(model="voice", file=file, stream=True)
        return [event.to_dict() async for event in events]

    expected = await transcribe()
    assert "stars" in expected[-1]["text"]
    async with faults.killing(pipeline, "transcriber", [1]):
        assert await transcribe() == expected
