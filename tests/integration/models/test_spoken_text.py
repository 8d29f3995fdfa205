"""Speech and spoken chat through the gateway and a real Piper voice: a text sounds like its reading."""

import base64
import contextlib

import numpy as np
import pytest
import yaml

from hack import paths
from tests.support.runtime import faults
from tests.support.runtime.payloads import user_messages

pytestmark = pytest.mark.models

READINGS = {
    "<p>Fish &amp; chips are <em>ready</em>.</p>": "Fish & chips are ready.",
    "<think>Keep it short. Be kind.</think>Good morning.": "Good morning.",
    '<speak><prosody rate="slow">Hello.</prosody></speak>': "Hello.",
    r"Half is \(\frac{1}{2}\).": "Half is 1 half.",
    "Tickets are $3-8 each.": "Tickets are 3 to 8 dollars each.",
    "Pay $5-$10.": "Pay 5 to 10 dollars.",
    "Bake it for 20\u201325 minutes.": "Bake it for 20 to 25 minutes.",
    "Henry VIII is in Part III.": "Henry the 8th is in Part 3.",
    "So x < 5.": "So x is less than 5.",
    "Take 10^3 or 1e-5.": "Take 10 cubed or 1 times 10 to the power of minus 5.",
    "Walk 12km.": "Walk 12 kilometers.",
    "Ring 202-555-0143.": "Ring two zero two, five five five, zero one four three.",
    "It is 2024-03-15.": "It is March 15th, 20 24.",
    "A cafe\u0301.": "A café.",
    "\uff28\uff49 there.": "Hi there.",
}
ANSWER = r'<think> Two. Or three? </think> It is $3-8. So \( x < 5 \). <a href="x">Good</a> night.'
ANSWER_READING = "It is 3 to 8 dollars. So x is less than 5. Good night."


@pytest.fixture
async def pipeline(serve, monkeypatch):
    """deploy/voice.yaml with no randomness, and a language model that repeats the question word by word."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    manifest = yaml.safe_load((paths.ROOT / "deploy" / "voice.yaml").read_text())
    manifest["spec"]["topology"]["stages"][1]["engine"] = "tests.doubles.engines.Echo"
    settings = manifest["spec"]["deploy"]["stages"]
    settings[2]["default_sampling_params"] = {"noise_scale": 0, "noise_w_scale": 0}
    started = await serve(manifest, without=("transcriber",))
    with contextlib.closing(started.engine("acoustic")), contextlib.closing(started.engine("code2wav")):
        yield started


def samples(pcm):
    return np.frombuffer(pcm, "<i2") / 2**15


def sound_alike(first, second):
    return len(first) == len(second) and np.allclose(first, second, atol=1e-3)


async def speak(pipeline, text):
    speech = pipeline.client.audio.speech
    response = await speech.create(model="voice", voice="alloy", input=text, response_format="pcm")
    return samples(response.content)


async def test_speech_sounds_like_the_reading_of_its_input(pipeline):
    misread = [
        text
        for text, reading in READINGS.items()
        if not sound_alike(await speak(pipeline, text), await speak(pipeline, reading))
    ]
    assert misread == []


async def answer(pipeline):
    """Return the text and the audio of a streamed spoken answer."""
    events = await pipeline.client.chat.completions.create(
        model="voice",
        messages=user_messages(ANSWER),
        modalities=["text", "audio"],
        audio={"voice": "alloy", "format": "pcm16"},
        stream=True,
    )
    deltas = [event.choices[0].delta.to_dict() async for event in events]
    pcm = b"".join(base64.b64decode(delta.get("audio", {}).get("data", "")) for delta in deltas)
    return "".join(delta.get("content") or "" for delta in deltas), samples(pcm)


async def test_a_spoken_answer_sounds_like_its_reading_and_keeps_its_text(pipeline):
    text, audio = await answer(pipeline)
    assert text.strip() == ANSWER
    assert sound_alike(audio, await speak(pipeline, ANSWER_READING))


async def test_a_spoken_answer_with_markup_is_resumed_on_another_replica(pipeline):
    expected = await speak(pipeline, ANSWER_READING)
    with faults.counting_resumptions() as outcomes:
        async with faults.killing(pipeline, "acoustic", [2]):
            _, audio = await answer(pipeline)
    assert outcomes == {"resumed": 1}
    assert sound_alike(audio, expected)
