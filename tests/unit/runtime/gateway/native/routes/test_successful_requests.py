"""The responses that the official client gets to valid chat, speech and transcription requests."""

import asyncio
import base64
import functools
import io
import json
import wave

import av
import numpy as np
import openai
import pytest

from tests.doubles.engines import TONE_HERTZ
from tests.support.runtime.payloads import audio_part, samples, silence, user_messages
from tests.support.runtime.waits import until

pytestmark = pytest.mark.timeout(60)

RATE = 24_000
ALOUD = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}
TEN_WORDS = "one two three four five six seven eight nine ten"
CODECS = {"mp3": "mp3", "opus": "opus", "aac": "aac", "flac": "flac", "wav": "pcm_s16le"}


def assert_is_the_tone(sound, seconds):
    """Lossy codecs pad the sound by up to a few frames."""
    assert seconds <= len(sound) / RATE < seconds + 0.1
    assert np.abs(np.fft.rfft(sound)).argmax() * RATE / len(sound) == pytest.approx(TONE_HERTZ, abs=5)
    assert np.sqrt(np.mean(sound**2)) == pytest.approx(0.5 / np.sqrt(2), rel=0.1)


def from_pcm(data):
    return np.frombuffer(data, "<i2") / 2**15


async def speak(pipeline, text=TEN_WORDS, **options):
    return await pipeline.client.audio.speech.create(model="doubles", voice="alloy", input=text, **options)


async def chat(pipeline, content, **options):
    return await pipeline.client.chat.completions.create(
        model="doubles", messages=user_messages(content), **options
    )


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("content", "options", "text", "stages"),
    [
        ("hello there", {}, "hello there", ["thinker"]),
        ("hello there", ALOUD, "hello there", ["thinker", "relay", "voice"]),
        ([audio_part(silence(0.5))], {}, "0.5 seconds", ["ear", "thinker"]),
        ([audio_part(silence(0.5))], ALOUD, "0.5 seconds", ["ear", "thinker", "relay", "voice"]),
    ],
    ids=["text to text", "text to audio", "audio to text", "audio to audio"],
)
async def test_chat_runs_only_the_stages_that_it_needs(pipeline, content, options, text, stages, stream):
    answer = await chat(pipeline, content, stream=stream, **options)
    parts = [chunk.choices[0].delta async for chunk in answer] if stream else [answer.choices[0].message]
    sound = b"".join(base64.b64decode(part.audio.data or "") for part in parts if part.audio)
    assert "".join(part.content or "" for part in parts) == text
    assert len(sound) == (0.2 * RATE * 2 if options else 0)
    assert pipeline.used() == stages
    assert pipeline.ended("finished") == dict.fromkeys(stages, 1)


async def test_transcription_runs_only_the_first_stage(pipeline):
    create = pipeline.client.audio.transcriptions.create
    stereo = ("a.wav", silence(1.5, rate=44_100, channels=2))
    heard = await create(model="doubles", file=stereo, language="de", prompt="Names", temperature=0.5)
    assert heard.text == "1.5 seconds"
    assert await create(model="doubles", file=stereo, response_format="text") == "1.5 seconds\n"
    assert pipeline.used() == ["ear"]
    assert pipeline.engine("ear").admitted[0] == {
        "language": "de",
        "prompt": "Names",
        "sampling": {"temperature": 0.5},
        "piecewise": True,
    }


async def test_speech_runs_only_the_last_stages(pipeline):
    reply = await speak(pipeline, response_format="pcm", speed=2)
    assert_is_the_tone(from_pcm(reply.content), 0.5)
    assert pipeline.used() == ["relay", "voice"]


@pytest.mark.parametrize(("format", "codec"), CODECS.items())
async def test_each_format_is_written_and_read(pipeline, format, codec):
    spoken = (await speak(pipeline, response_format=format)).content
    answer = await chat(pipeline, TEN_WORDS, **ALOUD | {"audio": {"voice": "alloy", "format": format}})
    for data in (spoken, base64.b64decode(answer.choices[0].message.audio.data)):
        found, sound = samples(data)
        assert found == codec
        assert_is_the_tone(sound, 1)
        heard = await pipeline.client.audio.transcriptions.create(model="doubles", file=("sound", data))
        assert heard.text in ("1.0 seconds", "1.1 seconds")


@pytest.mark.parametrize("format", CODECS)
async def test_a_response_with_no_audio_is_still_a_file_that_plays(pipeline, format):
    answer = await chat(pipeline, "", **ALOUD | {"audio": {"voice": "alloy", "format": format}})
    _, sound = samples(base64.b64decode(answer.choices[0].message.audio.data))
    assert 0.1 <= len(sound) / RATE < 0.2
    assert np.abs(sound).max() < 0.001


async def test_speech_is_mp3_at_96_kilobits_by_default(pipeline):
    reply = await speak(pipeline)
    assert reply.response.headers["content-type"] == "audio/mpeg"
    with av.open(io.BytesIO(reply.content)) as file:
        assert file.streams.audio[0].codec_context.bit_rate == 96_000


async def test_a_whole_response_s_wav_header_has_its_length(pipeline):
    audio = (await chat(pipeline, TEN_WORDS, modalities=["text", "audio"])).choices[0].message.audio
    with wave.open(io.BytesIO(base64.b64decode(audio.data))) as file:
        assert (file.getnframes(), file.getframerate()) == (RATE, RATE)
    assert audio.transcript == TEN_WORDS


@pytest.mark.parametrize("format", [*CODECS, "pcm"])
async def test_speech_starts_before_it_is_all_made(pipeline, format):
    create = pipeline.client.audio.speech.with_streaming_response.create
    most = 0.7 * len((await speak(pipeline, response_format=format)).content)
    text = f"{TEN_WORDS} pause@voice"
    async with create(model="doubles", voice="alloy", input=text, response_format=format) as reply:
        received = 0
        async for data in reply.iter_bytes():
            received += len(data)
            if received > most and not pipeline.engine("voice").resume.is_set():
                assert pipeline.active() >= {"voice"}
                pipeline.engine("voice").resume.set()
    assert pipeline.engine("voice").resume.is_set()


async def test_audio_starts_before_the_text_is_finished(pipeline):
    text, before_audio = "", None
    async for chunk in await chat(pipeline, "early pause@thinker late", stream=True, **ALOUD):
        delta = chunk.choices[0].delta
        text += delta.content or ""
        if delta.audio.data and before_audio is None:
            before_audio = text
            pipeline.engine("thinker").resume.set()
    assert (before_audio, text) == ("early", "early pause@thinker late")


async def test_without_async_chunk_a_stage_waits_for_all_of_its_input(start):
    pipeline = await start(("thinker", "voice"), async_chunk=False, thinker={"delay": 0.02})
    deltas = [chunk.choices[0].delta async for chunk in await chat(pipeline, TEN_WORDS, stream=True, **ALOUD)]
    first_audio = next(index for index, delta in enumerate(deltas) if delta.audio.data)
    assert "".join(delta.content or "" for delta in deltas[:first_audio]) == TEN_WORDS
    assert_is_the_tone(from_pcm(b"".join(base64.b64decode(delta.audio.data or "") for delta in deltas)), 1)


@pytest.mark.parametrize("text", [TEN_WORDS, ""], ids=["ten words", "no words"])
async def test_the_client_s_stream_helper_builds_the_whole_response(pipeline, monkeypatch, text):
    # A length whose base64 needs padding, which must not end up in the middle of the joined data.
    monkeypatch.setattr("tests.doubles.engines.WORD_SECONDS", 1601 / 16_000)
    whole = (await chat(pipeline, text, **ALOUD)).choices[0].message
    options = ALOUD | {"stream_options": {"include_usage": True}}
    async with pipeline.client.chat.completions.stream(
        model="doubles", messages=user_messages(text), **options
    ) as events:
        chunks = [event.chunk async for event in events if event.type == "chunk"]
        answer = await events.get_final_completion()
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", text, "stop")
    assert choice.message.audio.id == answer.id.replace("chatcmpl-", "audio_")
    assert choice.message.audio.transcript == text
    assert base64.b64decode(choice.message.audio.data, validate=True) == base64.b64decode(whole.audio.data)
    assert chunks[-2].choices[0].delta.to_dict() == {"audio": {"expires_at": answer.created}}
    assert (chunks[-1].choices, answer.usage.total_tokens) == ([], 2 * len(text.split()))


async def test_a_conversation_and_its_sampling_reach_the_model(pipeline):
    earlier = (await chat(pipeline, "hi", **ALOUD)).choices[0].message
    question = [audio_part(silence(0.2)), {"type": "text", "text": "or"}, audio_part(silence(0.7))]
    answer = await pipeline.client.chat.completions.create(
        model="doubles",
        messages=[{"role": "developer", "content": "Be brief."}, earlier, *user_messages(question)],
        max_completion_tokens=4,
        temperature=0,
        stop="END",
        n=1,
        tools=[],
        user="someone",
    )
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (
        "0.2 seconds or 0.7",
        "length",
    )
    assert answer.usage.to_dict() == {"prompt_tokens": 5, "completion_tokens": 4, "total_tokens": 9}
    assert pipeline.engine("thinker").admitted[-1] == {
        "messages": [
            {"role": "system", "content": ["Be brief."]},
            {"role": "assistant", "content": ["hi"]},
            {"role": "user", "content": [None, "or", None]},
        ],
        "sampling": {"max_tokens": 4, "temperature": 0, "stop": ["END"]},
    }


async def test_requests_side_by_side_each_get_their_own_response(pipeline):
    texts = [" ".join([f"w{count}"] * count) for count in range(1, 31, 3)]
    held = asyncio.create_task(chat(pipeline, "pause@voice", **ALOUD))
    await until(pipeline.active)
    answers = await asyncio.gather(*(chat(pipeline, text, **ALOUD) for text in texts))
    assert not held.done()
    pipeline.engine("voice").resume.set()
    for text, answer in zip([*texts, "pause@voice"], [*answers, await held], strict=True):
        message = answer.choices[0].message
        assert (message.content, len(base64.b64decode(message.audio.data))) == (
            text,
            len(text.split()) * 4800,
        )


async def speech_events(pipeline, **options):
    reply = await speak(pipeline, response_format="pcm", stream_format="sse", **options)
    assert reply.response.headers["content-type"].startswith("text/event-stream")
    return [json.loads(event.removeprefix("data: ")) for event in reply.text.split("\n\n")[:-1]]


async def test_speech_as_events_is_the_same_audio(pipeline):
    *deltas, done = await speech_events(pipeline)
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    sound = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert sound == (await speak(pipeline, response_format="pcm")).content
    usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    assert done == {"type": "speech.audio.done", "usage": usage}


async def test_each_route_gives_stage_metrics_when_asked(pipeline):
    def counts(stages):
        return [(stage["stage"], stage["chunks"], stage["output_tokens"]) for stage in stages]

    asking = {"extra_body": {"return_stage_metrics": True}}
    whole = await chat(pipeline, "one two", **ALOUD, **asking)
    *_, last = [chunk async for chunk in await chat(pipeline, "one two", stream=True, **ALOUD, **asking)]
    for answer in (whole, last):
        assert counts(answer.stage_metrics) == [("thinker", 3, 2), ("relay", 2, None), ("voice", 2, None)]
    *_, done = await speech_events(pipeline, **asking)
    assert counts(done["stage_metrics"]) == [("relay", 10, None), ("voice", 10, None)]
    transcribe = functools.partial(
        pipeline.client.audio.transcriptions.create, model="doubles", file=("a", silence(1))
    )
    assert counts((await transcribe(**asking)).stage_metrics) == [("ear", 1, None)]
    assert "stage_metrics" not in (await chat(pipeline, "hi")).to_dict() | (await transcribe()).to_dict()
    for call in (speak(pipeline, **asking), transcribe(response_format="text", **asking)):
        with pytest.raises(openai.BadRequestError, match="Stage metrics need"):
            await call
