"""The forms of a transcript, as the official client reads them."""

import openai
import pytest
from openai.types import audio as types

from tests.support.audio import doubles
from tests.support.runtime.payloads import silence

# OpenAI is retiring its translations, and its client warns of that.
pytestmark = [pytest.mark.timeout(60), pytest.mark.filterwarnings("ignore:deprecated")]

CLIP = {"model": "doubles", "file": ("a.wav", silence(1.25))}
LINES = "Eins.| a <b> &\n\n--> c"


@pytest.fixture
async def transcriber(serve):
    return await serve(doubles.manifest("ear", doubles.Scribe))


def checked(kind, answer):
    return kind.model_validate(answer.to_dict())


async def test_each_format_holds_the_text_and_its_times(transcriber):
    async def hear(format, **fields):
        create = transcriber.client.audio.transcriptions.create
        return await create(**CLIP, prompt=LINES, response_format=format, **fields)

    text, usage = LINES.replace("|", ""), {"type": "duration", "seconds": 2}
    plain = checked(types.Transcription, await hear("json", chunking_strategy="auto"))
    assert plain.to_dict() == {"text": text, "usage": usage}
    assert await hear("text") == f"{text}\n"
    assert await hear("srt") == (
        "1\n00:00:00,250 --> 00:00:01,750\nEins.\n\n2\n01:00:00,250 --> 01:00:01,750\na <b> & -> c\n\n"
    )
    assert await hear("vtt") == (
        "WEBVTT\n\n00:00:00.250 --> 00:00:01.750\nEins.\n\n"
        "01:00:00.250 --> 01:00:01.750\na &lt;b&gt; &amp; --&gt; c\n\n"
    )
    verbose = checked(
        types.TranscriptionVerbose, await hear("verbose_json", timestamp_granularities=["segment"])
    )
    assert (verbose.text, verbose.duration, verbose.language) == (text, 1.25, "german")
    assert [(segment.id, segment.start) for segment in verbose.segments] == [(0, 0.25), (1, 3600.25)]


async def test_a_translation_asks_the_engine_for_english(transcriber):
    create = transcriber.client.audio.translations.create
    assert checked(types.Translation, await create(**CLIP, prompt="One.")).text == "One."
    assert transcriber.engine("ear").admitted[0]["translate"] is True
    verbose = checked(
        types.TranslationVerbose, await create(**CLIP, prompt="One.", response_format="verbose_json")
    )
    assert (verbose.language, len(verbose.segments)) == ("english", 1)


async def test_a_stream_gives_each_piece_as_it_is_heard(transcriber):
    events = await transcriber.client.audio.transcriptions.create(
        **CLIP, prompt="One|| pause@ear", stream=True
    )
    assert checked(types.TranscriptionTextDeltaEvent, await anext(events)).delta == "One"
    transcriber.engine("ear").resume.set()
    second, done = [event async for event in events]
    assert (second.delta, checked(types.TranscriptionTextDoneEvent, done).text) == (
        " pause@ear",
        "One pause@ear",
    )
    assert done.usage.to_dict() == {
        "type": "tokens",
        "input_tokens": 12,
        "output_tokens": 3,
        "total_tokens": 15,
    }


async def test_a_late_failure_is_never_a_short_transcript(transcriber):
    create = transcriber.client.audio.transcriptions.create
    with pytest.raises(openai.InternalServerError):
        await create(**CLIP, prompt="One|fail@ear", response_format="srt")
    events = await create(**CLIP, prompt="One|pause@ear|fail@ear", stream=True)
    transcriber.engine("ear").resume.set()
    with pytest.raises(openai.APIError, match="The stage ear failed"):
        _ = [event async for event in events]


async def test_a_plain_engine_streams_and_is_rejected_for_the_rest(pipeline):
    calls = pipeline.client.audio
    events = [event async for event in await calls.transcriptions.create(**CLIP, stream=True)]
    assert (events[0].delta, events[1].text) == ("1.2 seconds", "1.2 seconds")
    for call, param in [
        (calls.transcriptions.create(**CLIP, response_format="srt"), "response_format"),
        (calls.transcriptions.create(**CLIP, response_format="verbose_json"), "response_format"),
        (calls.translations.create(**CLIP), "model"),
    ]:
        with pytest.raises(openai.BadRequestError, match="the stage ear does not support it") as raised:
            await call
        assert raised.value.param == param


async def test_what_no_engine_can_do_is_rejected_by_name(transcriber):
    verbose = {"response_format": "verbose_json"}
    for fields, words in [
        ({"file": ("a.wav", b"")}, "is empty"),
        ({"file": ("a.wav", silence(1)[:-100])}, "cut short"),
        ({"prompt": "x" * 10_001}, "at most 10000 characters"),
        ({"response_format": "diarized_json"}, "'vtt' or 'verbose_json'"),
        ({"stream": True} | verbose, "'json' or 'text'"),
        ({"timestamp_granularities": ["segment", "word"]} | verbose, 'only as ["segment"]'),
        ({"timestamp_granularities": ["segment"]}, "need response_format 'verbose_json'"),
        ({"include": ["logprobs"]}, "is not supported"),
        ({"keywords": ["Ada"]}, "is not supported"),
        ({"languages": ["en", "de"]}, "is not supported"),
        ({"known_speaker_names": ["Ada"]}, "is not supported"),
        ({"chunking_strategy": {"type": "server_vad"}}, 'only as "auto"'),
    ]:
        with pytest.raises(openai.BadRequestError) as raised:
            await transcriber.client.audio.transcriptions.create(**CLIP | fields)
        assert raised.value.param == next(iter(fields))
        assert words in raised.value.body["message"]
    assert transcriber.used() == []
