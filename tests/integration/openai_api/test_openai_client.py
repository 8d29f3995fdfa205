"""The official client, sync and async, on every route. It checks each answer and event against its types."""

import asyncio
import base64
import inspect
import io
import json
import random

import av
import openai
import pydantic
import pytest
from PIL import Image

from omnistage_runtime.gateway.common import models
from tests.support.runtime import all_routes, in_process, payloads
from tests.support.runtime.all_routes import ANSWER, AUDIO
from tests.support.runtime.payloads import user_messages

pytestmark = [
    pytest.mark.timeout(120),
    pytest.mark.filterwarnings("ignore:The Sora API:DeprecationWarning", "ignore:deprecated$"),
]

MODEL = "doubles"
KINDS = {
    "sync": (openai.OpenAI, openai.DefaultHttpxClient),
    "async": (openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient),
}


class Place(pydantic.BaseModel):
    city: str


class User:
    """Lets one script drive either client. The sync one runs in threads, as the gateway shares this loop."""

    def __init__(self, kind, port):
        client, transport = KINDS[kind]
        self.sync, self.sent, self.root = kind == "sync", set(), f"http://{in_process.HOST}:{port}"
        hook = self._note if self.sync else lambda request: asyncio.sleep(0, self._note(request))
        self.api = client(
            base_url=f"{self.root}/v1",
            api_key="-",
            max_retries=0,
            http_client=transport(verify=False, trust_env=False, event_hooks={"request": [hook]}),
            _strict_response_validation=True,
        )

    def _note(self, request):
        self.sent.add((request.method, request.url.path))

    async def call(self, method, *arguments, **fields):
        result = await asyncio.to_thread(method, *arguments, **fields)
        return await result if inspect.isawaitable(result) else result

    async def each(self, method, **fields):
        """All the events of a stream, or the items of all pages."""
        items = await self.call(method, **fields)
        return await asyncio.to_thread(list, items) if self.sync else [item async for item in items]

    async def within(self, manager, method):
        """Calls a method of what a context manager gives."""
        entered = await self.call(manager.__enter__ if self.sync else manager.__aenter__)
        try:
            return await self.call(getattr(entered, method))
        finally:
            await self.call(manager.__exit__ if self.sync else manager.__aexit__, None, None, None)


@pytest.fixture(params=KINDS)
async def user(request, pipeline):
    yield (user := User(request.param, pipeline.port))
    await user.call(user.api.close)


def size(encoded):
    return Image.open(io.BytesIO(base64.b64decode(encoded))).size


def events(text):
    return [
        json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line.startswith("data: {")
    ]


async def model_cards(user):
    (listed,) = await user.each(user.api.models.list)
    assert listed == await user.call(user.api.models.retrieve, MODEL)
    with pytest.raises(openai.NotFoundError) as raised:
        await user.call(user.api.models.retrieve, "org/other")
    assert (raised.value.code, len(raised.value.request_id)) == ("model_not_found", 32)


async def chat(user):
    picture = {"type": "image_url", "image_url": {"url": all_routes.url(all_routes.image())}}
    asked = {"model": MODEL, "messages": user_messages([picture, payloads.audio_part(AUDIO)])}
    asked |= {"n": 2, "logprobs": True, "top_logprobs": 1}
    whole = await user.call(user.api.chat.completions.create, **asked)
    assert [choice.message.content for choice in whole.choices] == [ANSWER] * 2
    assert whole.choices[1].logprobs.content[0].top_logprobs[0].logprob == -0.5
    *chunks, last = await user.each(
        user.api.chat.completions.create, **asked, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER * 2
    assert last.usage == whole.usage


async def tools_and_structured_output(user):
    chats, asked = user.api.chat.completions, {"model": MODEL, "messages": user_messages("Where?")}
    parsed = await user.call(chats.parse, **asked, response_format=Place)
    assert parsed.choices[0].message.parsed == Place(city="Oslo")
    asked["tools"] = [openai.pydantic_function_tool(Place)]
    whole = await user.call(chats.parse, **asked)
    for answer in (whole, await user.within(chats.stream(**asked), "get_final_completion")):
        (call,) = (message := answer.choices[0].message).tool_calls
        assert call.function.parsed_arguments == Place(city="Oslo")
        history = [
            *user_messages("Where?"),
            message,
            {"role": "tool", "tool_call_id": call.id, "content": "Rain."},
        ]
        assert (await user.call(chats.create, model=MODEL, messages=history)).choices[0].message.content


async def spoken_chat(user):
    chats, audio = user.api.chat.completions, {"voice": "alloy", "format": "pcm16"}
    asked = {
        "model": MODEL,
        "messages": user_messages("Where?"),
        "modalities": ["text", "audio"],
        "audio": audio,
    }
    whole = (await user.call(chats.create, **asked)).choices[0].message.audio
    joined = (await user.within(chats.stream(**asked), "get_final_completion")).choices[0].message.audio
    assert (joined.transcript, joined.data) == (ANSWER, whole.data)
    assert len(base64.b64decode(whole.data)) == 0.2 * 24_000 * 2


async def completions(user):
    asked = {"model": MODEL, "prompt": ["a", "b"], "logprobs": 1}
    whole = await user.call(user.api.completions.create, **asked)
    assert [(choice.text, choice.logprobs.tokens) for choice in whole.choices] == [(ANSWER, [ANSWER])] * 2
    # The type wants a finish_reason on every chunk, where a stream can have one only on a choice's last.
    streaming = user.api.completions.with_streaming_response.create(**asked, stream=True)
    text = (await user.within(streaming, "text")).replace('"finish_reason":null', '"finish_reason":"stop"')
    chunks = [openai.types.Completion.model_validate(event, strict=True) for event in events(text)]
    assert "".join(chunk.choices[0].text for chunk in chunks) == ANSWER * 2


async def speech(user):
    speak, asked = user.api.audio.speech, {"model": MODEL, "input": "one two", "voice": "alloy"}
    for format in ("mp3", "opus", "aac", "flac", "wav"):
        answer = await user.call(speak.create, **asked, response_format=format)
        assert len(payloads.samples(answer.content)[1]) >= 0.2 * 24_000
    streaming = speak.with_streaming_response.create(**asked, response_format="pcm")
    assert len(pcm := await user.within(streaming, "read")) == 0.2 * 24_000 * 2
    # The client has no types for these events.
    answer = await user.call(speak.create, **asked, response_format="pcm", stream_format="sse")
    *deltas, done = events(answer.text)
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == pcm
    assert done["type"] == "speech.audio.done"
    assert "tone" in (await user.call(user.api.get, "/audio/voices", cast_to=object))["voices"]


async def transcriptions(user):
    asked, audio = {"model": MODEL, "file": ("a.wav", AUDIO)}, user.api.audio
    for create, verbose in [
        (audio.transcriptions.create, openai.types.audio.TranscriptionVerbose),
        (audio.translations.create, openai.types.audio.TranslationVerbose),
    ]:
        assert (await user.call(create, **asked)).text == "Hello."
        for format in ("text", "srt", "vtt"):
            assert "Hello." in await user.call(create, **asked, response_format=format)
        timed = await user.call(create, **asked, response_format="verbose_json")
        assert (type(timed), timed.segments[0].end) == (verbose, 1.75)
    delta, done = await user.each(audio.transcriptions.create, **asked, stream=True)
    assert (delta.delta, done.text) == ("Hello.", "Hello.")


async def images(user):
    file, asked = ("a.png", all_routes.image()), {"model": MODEL, "prompt": "a cat", "size": "96x64", "n": 2}
    for create, files, kind in [
        (user.api.images.generate, {}, "image_generation"),
        (user.api.images.edit, {"image": file}, "image_edit"),
        (user.api.images.edit, {"image": [file, file], "mask": file}, "image_edit"),
    ]:
        answer = await user.call(create, **asked, **files, output_format="webp")
        assert [size(image.b64_json) for image in answer.data] == [(96, 64)] * 2
        events = await user.each(create, **asked, **files, stream=True, partial_images=1)
        assert [(event.type, size(event.b64_json)) for event in events] == [
            (f"{kind}.completed", (96, 64))
        ] * 2


async def videos(user):
    # The client's types know only the four sizes of OpenAI's own model.
    jobs, asked = user.api.videos, {"model": MODEL, "prompt": "a cat", "size": "1280x720"}
    asked["extra_body"] = {"num_frames": 2}
    first = await user.call(jobs.create, **asked, input_reference=("a.png", all_routes.image()))
    first = await user.call(jobs.poll, first.id, poll_interval_ms=10)
    failed = await user.call(jobs.create_and_poll, **asked | {"prompt": "fail@filmer"}, poll_interval_ms=10)
    assert (first.status, first.progress, failed.error.code) == ("completed", 100, "stage_failed")
    assert await user.each(jobs.list, limit=1) == [failed, first]
    with av.open(io.BytesIO((await user.call(jobs.download_content, first.id)).content)) as file:
        assert [frame.width for frame in file.decode(video=0)] == [1280] * 2
    assert (await user.call(jobs.delete, first.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await user.call(jobs.retrieve, first.id)
    assert (await user.call(user.api.post, "/videos/sync", body={"prompt": "a"}, cast_to=bytes))[
        4:8
    ] == b"ftyp"


async def probes(user):
    for path, words in {"health": "ok", "ready": "", "metrics": "omnistage_", "openapi.json": "/v1/"}.items():
        assert words.encode() in await user.call(user.api.get, f"{user.root}/{path}", cast_to=bytes)


SCRIPTS = [model_cards, chat, tools_and_structured_output, spoken_chat, completions]
SCRIPTS += [speech, transcriptions, images, videos, probes]


@pytest.mark.processes
async def test_the_client_works_on_every_route(user, pipeline, subtests):
    for script in SCRIPTS:
        with subtests.test(script.__name__):
            await script(user)
    assert [
        (route.methods, route.path)
        for route in all_routes.routes(pipeline)
        if not any(method in route.methods and route.path_regex.match(path) for method, path in user.sent)
    ] == []


@pytest.mark.processes
async def test_the_files_that_people_bring_are_within_the_limits(pipeline):
    sound = payloads.silence(150, 44_100, 2)
    noise = random.Random(0).randbytes(4032 * 3024)
    Image.frombytes("L", (4032, 3024), noise).save(photo := io.BytesIO(), "jpeg", quality=90)
    assert (len(sound) > 25 << 20, photo.tell() > 8 << 20) == (True, True)
    client, photos = pipeline.client, [("a.jpg", photo.getvalue())] * 6
    assert (await client.audio.transcriptions.create(model=MODEL, file=("a.wav", sound))).usage.seconds == 150
    await client.images.edit(image=photos, prompt="a cat")
    assert [file.meta["width"] for file in pipeline.engine("reader").files] == [4032] * 6
    parts = [{"type": "image_url", "image_url": {"url": all_routes.url(data)}} for _, data in photos]
    answer = await client.chat.completions.create(
        model=MODEL, messages=user_messages([*parts, payloads.audio_part(sound)])
    )
    assert answer.choices[0].message.content == ANSWER


async def test_a_response_of_the_wrong_shape_would_be_noticed(user, monkeypatch):
    monkeypatch.setattr(models, "_STARTED", "yesterday")
    with pytest.raises(openai.APIResponseValidationError):
        await user.call(user.api.models.retrieve, MODEL)
