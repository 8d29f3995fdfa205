"""Each kind of invalid request gets a 4xx in OpenAI's format that names the field."""

import openai
import pytest

from omnistage_runtime.gateway.native import audio
from tests.support.runtime.payloads import audio_part, silence, user_messages
from tests.support.runtime.waits import until

pytestmark = pytest.mark.timeout(60)

CHAT = {"model": "doubles", "messages": user_messages("hi")}
SPEECH = {"model": "doubles", "input": "hi", "voice": "alloy"}
TRANSCRIPTION = {"model": "doubles", "file": ("a.wav", silence(0.1))}


async def rejection(call, kind=openai.BadRequestError):
    with pytest.raises(kind) as raised:
        await call
    assert raised.value.type == "invalid_request_error"
    return raised.value.param, raised.value.body["message"]


async def test_another_model_is_not_found(pipeline):
    client, other = pipeline.client, {"model": "gpt"}
    for call in (
        client.chat.completions.create(**CHAT | other),
        client.audio.speech.create(**SPEECH | other),
        client.audio.transcriptions.create(**TRANSCRIPTION | other),
    ):
        message = "The model 'gpt' is not served here; use 'doubles'. "
        message += "To accept other names, list them in the manifest's spec.gateway.modelAliases."
        assert await rejection(call, openai.NotFoundError) == ("model", message)
    assert pipeline.used() == []


async def test_the_limit_on_audio_counts_all_of_a_request_s_parts(pipeline, monkeypatch):
    monkeypatch.setattr(audio, "MAX_SECONDS", 1)
    with pytest.raises(openai.APIStatusError) as raised:
        await pipeline.client.chat.completions.create(
            model="doubles", messages=user_messages([audio_part(silence(0.6))] * 2)
        )
    assert (raised.value.status_code, raised.value.param) == (413, "messages[0].content[1].input_audio.data")


async def test_what_the_topology_cannot_do_is_rejected(start):
    client = (await start(("thinker",))).client
    chat = client.chat.completions.create
    for call, param, ability in [
        (client.audio.speech.create(**SPEECH), None, "speak"),
        (client.audio.transcriptions.create(**TRANSCRIPTION), None, "transcribe"),
        (chat(**CHAT, modalities=["text", "audio"]), "modalities", "respond with audio"),
        ((await start(("voice",))).client.chat.completions.create(**CHAT), None, "chat"),
    ]:
        assert await rejection(call) == (param, f"The model 'doubles' cannot {ability}.")


async def test_the_last_stage_s_rejection_comes_before_any_of_the_response(pipeline):
    options = {"modalities": ["text", "audio"], "audio": {"voice": "nobody", "format": "pcm16"}}
    call = pipeline.client.chat.completions.create(**CHAT, **options, stream=True)
    assert await rejection(call) == ("voice", "There is no voice 'nobody'.")
    await until(lambda: not pipeline.active())
    assert pipeline.ended("finished") == {}
