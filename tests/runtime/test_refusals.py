"""Each kind of bad request gets a 4xx in OpenAI's shape, which names the field."""

import openai
import pytest

from omnistage_runtime.gateway import audio
from tests.runtime.support import audio_part, says, silence, until

pytestmark = pytest.mark.timeout(60)

CHAT = {"model": "doubles", "messages": says("hi")}
SPEECH = {"model": "doubles", "input": "hi", "voice": "alloy"}
TRANSCRIPTION = {"model": "doubles", "file": ("a.wav", silence(0.1))}
DATA = "messages[0].content[0].input_audio.data"

# The fields that spoil a good request, the field that is blamed, and some of the words.
BAD_CHATS = [
    ({"messages": []}, "messages", "at least 1 item"),
    ({"messages": [{"role": "user"}]}, "messages[0].content", "is required"),
    ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role", "'user' or 'assistant'"),
    ({"messages": says([{"type": "image_url"}])}, "messages[0].content[0].type", "'text' or 'input_audio'"),
    ({"messages": says([{"type": "text"}])}, "messages[0].content[0]", "needs the field 'text'"),
    ({"messages": says([{"type": "input_audio", "input_audio": {"data": "é!"}}])}, DATA, "not valid base64"),
    ({"messages": says([audio_part(b"not a sound")])}, DATA, "cannot be decoded"),
    ({"messages": says([audio_part(silence(0))])}, DATA, "holds no sound"),
    ({"messages": [says("x")[0] | {"tool_calls": [{}]}]}, "messages[0].tool_calls", "supported only as []."),
    ({"n": 2}, "n", "The field 'n' is supported only as 1."),
    ({"logprobs": True}, "logprobs", "supported only as false."),
    ({"tool_choice": "required"}, "tool_choice", 'supported only as "none" or "auto".'),
    ({"response_format": {"type": "json_object"}}, "response_format", 'only as {"type": "text"}.'),
    ({"extra_body": {"temprature": 1}}, "temprature", "is not supported"),
    ({"temperature": 3}, "temperature", "less than or equal to 2"),
    ({"max_tokens": 0}, "max_tokens", "greater than or equal to 1"),
    ({"seed": 2**64}, "seed", "less than"),
    ({"stop": [""]}, "stop[0]", "at least 1 character"),
    ({"modalities": ["video"]}, "modalities[0]", "'text' or 'audio'"),
    (
        {"modalities": ["audio"], "audio": {"format": "mp3"}, "stream": True},
        "audio.format",
        "only as 'pcm16'",
    ),
]
BAD_SPEECHES = [
    ({"input": " \n"}, "input", "nothing to say"),
    ({"input": "x" * 20_001}, "input", "at most 20000 characters"),
    ({"speed": 5}, "speed", "less than or equal to 4"),
    ({"response_format": "midi"}, "response_format", "'wav' or 'pcm'"),
    ({"stream_format": "json"}, "stream_format", "'audio' or 'sse'"),
    ({"instructions": "Whisper."}, "instructions", 'supported only as "".'),
]
BAD_TRANSCRIPTIONS = [
    ({"file": ("a.wav", b"")}, "file", "cannot be decoded"),
    ({"file": ("a.wav", silence(1)[:20])}, "file", "cannot be decoded"),
    ({"response_format": "srt"}, "response_format", "'json' or 'text'"),
    ({"stream": True}, "stream", 'supported only as "false"'),
    ({"timestamp_granularities": ["word"]}, "timestamp_granularities[]", "is not supported"),
]


def routes(client):
    return {
        "chat": (client.chat.completions.create, CHAT, BAD_CHATS),
        "speech": (client.audio.speech.create, SPEECH, BAD_SPEECHES),
        "transcription": (client.audio.transcriptions.create, TRANSCRIPTION, BAD_TRANSCRIPTIONS),
    }


async def refusal(call, kind=openai.BadRequestError):
    with pytest.raises(kind) as raised:
        await call
    assert raised.value.type == "invalid_request_error"
    return raised.value.param, raised.value.body["message"]


@pytest.mark.parametrize("route", ["chat", "speech", "transcription"])
async def test_a_bad_field_is_named_before_any_stage_works(pipeline, subtests, route):
    create, good, cases = routes(pipeline.client)[route]
    for fields, param, words in cases:
        with subtests.test(f"{param}: {words}"):
            blamed, message = await refusal(create(**good | fields))
            assert blamed == param
            assert words in message
    assert await refusal(create(**good | {"model": "gpt"}), openai.NotFoundError) == (
        "model",
        "The model 'gpt' is not served here; use 'doubles'.",
    )
    assert pipeline.used() == []


async def test_the_limit_on_audio_counts_all_of_a_request_s_parts(pipeline, monkeypatch):
    monkeypatch.setattr(audio, "MAX_SECONDS", 1)
    with pytest.raises(openai.APIStatusError) as raised:
        await pipeline.client.chat.completions.create(
            model="doubles", messages=says([audio_part(silence(0.6))] * 2)
        )
    assert (raised.value.status_code, raised.value.param) == (413, "messages[0].content[1].input_audio.data")


async def test_what_the_topology_cannot_do_is_refused(start):
    client = (await start(("thinker",))).client
    chat = client.chat.completions.create
    for call, param, ability in [
        (client.audio.speech.create(**SPEECH), None, "speak"),
        (client.audio.transcriptions.create(**TRANSCRIPTION), None, "transcribe"),
        (chat(**CHAT, modalities=["text", "audio"]), "modalities", "answer with audio"),
        (chat(model="doubles", messages=says([audio_part(silence(1))])), "messages", "take audio"),
        ((await start(("voice",))).client.chat.completions.create(**CHAT), None, "chat"),
    ]:
        assert await refusal(call) == (param, f"The model 'doubles' cannot {ability}.")


async def test_the_last_stage_s_refusal_comes_before_any_of_the_answer(pipeline):
    options = {"modalities": ["text", "audio"], "audio": {"voice": "nobody", "format": "pcm16"}}
    call = pipeline.client.chat.completions.create(**CHAT, **options, stream=True)
    assert await refusal(call) == ("voice", "There is no voice 'nobody'.")
    await until(lambda: not pipeline.active())
    assert pipeline.ended("finished") == {}
