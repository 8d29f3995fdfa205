"""Voices, and the fields of a speech request. `test_successful_requests.py` has the formats."""

import functools
import io
import wave

import av
import numpy as np
import openai
import prometheus_client
import pytest

from omnistage_runtime import chunks
from omnistage_runtime.gateway.native import audio
from tests.support.audio import doubles
from tests.support.runtime.payloads import samples

pytestmark = pytest.mark.timeout(60)


def speak(pipeline, **fields):
    plain = {"model": "doubles", "voice": "alloy", "input": "one two three"}
    return pipeline.client.audio.speech.create(**plain, extra_body=fields)


async def test_the_voices_are_the_engine_s_own(serve, pipeline):
    choir = await serve(doubles.manifest("voice", doubles.Choir))
    listed = {"voices": ["ada", "nova", "tone"], "uploaded_voices": []}
    assert (await choir.http.get("/v1/audio/voices")).json() == listed
    assert (await pipeline.http.get("/v1/audio/voices")).json()["voices"] == ["default"]
    for fields, meant in [
        ({"voice": "onyx"}, None),
        ({"voice": "default"}, None),
        ({"voice": None, "model": None}, None),
        ({"voice": {"id": "alloy"}}, None),
        ({"voice": "nova"}, "nova"),
        ({"voice": {"id": "ada"}}, "ada"),
        ({"speaker": "ada"}, "ada"),
    ]:
        await speak(choir, **fields)
        assert choir.engine("voice").admitted[-1].items() >= {"voice": meant, "speed": 1}.items(), fields
    await speak(choir, seed=-1, language="German")
    assert choir.engine("voice").admitted[-1].items() >= {"seed": -1, "language": "German"}.items()


async def test_voices_are_listed_only_by_stages_that_speak_and_are_up(start):
    mute, down = await start(("thinker",)), await start(("voice",), without=("voice",))
    assert [(await gateway.http.get("/v1/audio/voices")).status_code for gateway in (mute, down)] == [
        400,
        503,
    ]


async def test_speech_with_its_stage_down_counts_as_failed(start):
    labels = {"route": "speech", "outcome": "failed"}
    failed = functools.partial(
        prometheus_client.REGISTRY.get_sample_value, "omnistage_requests_total", labels
    )
    down, before = await start(("voice",), without=("voice",)), failed() or 0
    with pytest.raises(openai.InternalServerError, match="no ready replica"):
        await speak(down)
    assert failed() == before + 1


async def test_stream_chooses_between_events_and_a_whole_file(pipeline):
    for fields, media_type in [({}, "text/event-stream"), ({"stream_format": "audio"}, "audio/mpeg")]:
        reply = await speak(pipeline, stream=True, **fields)
        assert reply.response.headers["content-type"].startswith(media_type)
    whole = await speak(pipeline, stream=False, response_format="wav", sample_rate=8000)
    with wave.open(io.BytesIO(whole.content)) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 2400)
    with pytest.raises(openai.InternalServerError):
        await speak(pipeline, stream=False, input="one two fail@voice")


@pytest.mark.parametrize("format", [name for name in audio.FORMATS if name != "pcm"])
def test_each_format_is_written_at_each_of_its_rates(format):
    for rate in audio.FORMATS[format].rates:
        data = audio.AudioEncoder(format, rate=rate).finish()
        with av.open(io.BytesIO(data)) as file:
            # Opus is always decoded at 48 kHz.
            assert file.streams.audio[0].codec_context.sample_rate == (48_000 if format == "opus" else rate)
        assert 0.099 < len(samples(data)[1]) / 24_000 < 0.3


@pytest.mark.parametrize("rate", [24_000, 22_050])
async def test_bare_samples_are_those_of_a_wav_file(rate):
    """Only one of the two is made by FFmpeg, and only a long chunk goes to a thread."""
    edges = np.array([-2, -1, 1, 2, 0.5 / 32768, 1.5 / 32768, -0.5 / 32768])
    pieces = [edges, [], *(np.random.default_rng(0).uniform(-1, 1, size) for size in (480, 50_000))]
    bodies = []
    for encoder in (audio.AudioEncoder("pcm"), audio.AudioEncoder("wav", whole=True)):
        parts = [await encoder.encode(chunks.audio(piece, rate)) for piece in pieces]
        bodies.append(b"".join(parts) + await encoder.end())
    with wave.open(io.BytesIO(bodies[1])) as file:
        assert file.getnframes() == pytest.approx(50_487 * 24_000 / rate, abs=1)
        assert bodies[0] == file.readframes(file.getnframes())


async def test_a_field_that_changes_nothing_is_accepted(pipeline):
    pcm = functools.partial(speak, pipeline, response_format="pcm")
    idle = {"initial_codec_chunk_frames": 2, "task_type": "CustomVoice", "language": "Auto", "ref_text": None}
    assert (await pcm(**idle, instructions="", extra_params={})).content == (await pcm()).content


async def test_any_other_field_is_rejected_by_name(pipeline):
    for fields, words in [
        ({"input": " \n"}, "nothing to say"),
        ({"input": "x" * 20_001}, "at most 20000 characters"),
        ({"speed": 5}, "less than or equal to 4"),
        ({"response_format": "midi"}, "'wav' or 'pcm'"),
        ({"stream_format": "json"}, "'audio' or 'sse'"),
        ({"instructions": "Whisper."}, 'supported only as "".'),
        ({"voice": {"name": "tone"}}, "valid string"),
        ({"speaker": "ada", "voice": "tone"}, "different voices"),
        ({"sample_rate": 44_100, "response_format": "opus"}, "one of: 8000, 12000, 16000, 24000, 48000."),
        ({"task_type": "Base"}, "CustomVoice"),
        ({"ref_audio": "data:audio/wav;base64,"}, "is not supported"),
        ({"max_new_tokens": 9}, "is not supported"),
        ({"word_timestamps": True}, "only as false"),
        ({"seed": 1}, "does not support it"),
        ({"language": "German"}, "the stage relay does not support it"),
    ]:
        with pytest.raises(openai.BadRequestError) as raised:
            await speak(pipeline, **fields)
        assert raised.value.param == next(iter(fields))
        assert words in raised.value.body["message"]
    assert pipeline.ended("finished") == {}
