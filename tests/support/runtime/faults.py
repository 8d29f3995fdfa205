"""Kills stages at chosen points of a request, and reads what became of it."""

import asyncio
import base64
import collections
import contextlib
import inspect
import itertools
import secrets
from unittest import mock

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.stage_client.interruptions import RESUMPTIONS
from tests.doubles import engines
from tests.support.runtime import fake_pipelines, payloads
from tests.support.runtime.waits import until

ALOUD = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


@contextlib.asynccontextmanager
async def killing(pipeline, name, points, strike=None):
    """Once the stage's engine has given so many chunks in all, it stands still, and `strike` is awaited.

    By default that kills its replica, after starting another. Every point must be reached.
    """
    engine, points, made, tasks = pipeline.engine(name), collections.deque(points), itertools.count(), []

    async def kill():
        await pipeline.add_sharing_engine(name)
        await pipeline.kill(name)

    def watching(method):
        async def watched(*given):
            async with contextlib.aclosing(method(*given)) as chunks:
                async for chunk in chunks:
                    if points and next(made) >= points[0]:
                        points.popleft()
                        tasks.append(asyncio.create_task((strike or kill)()))
                        await asyncio.Future()
                    yield chunk

        return watched

    # Those that go on from somewhere make their `generate` of `take_up`.
    generates = inspect.isasyncgenfunction(engine.generate)
    method = "generate" if generates else "take_up"
    with mock.patch.object(engine, method, watching(getattr(engine, method))):
        try:
            yield
        finally:
            await asyncio.gather(*tasks)
    assert not points


async def spoken_response(pipeline, content, listen=lambda text, sound: None, **options):
    """A spoken answer's text, sound, ending and usage. `listen` is given the first two as they grow."""
    fields = ALOUD | {"stream": True, "stream_options": {"include_usage": True}} | options
    text, sound, ending = "", bytearray(), None
    async for chunk in await pipeline.client.chat.completions.create(
        model=pipeline.replicas.graph.served_model_name, messages=payloads.user_messages(content), **fields
    ):
        for choice in chunk.choices:
            text, ending = text + (choice.delta.content or ""), choice.finish_reason
            sound += base64.b64decode(getattr(getattr(choice.delta, "audio", None), "data", None) or "")
            listen(text, sound)
    return text, bytes(sound), ending, chunk.usage


async def speech_bytes(pipeline, text):
    asked = {"model": pipeline.replicas.graph.served_model_name, "voice": "alloy", "response_format": "pcm"}
    return (await pipeline.client.audio.speech.create(input=text, **asked)).content


class RandomEcho(engines.Echo):
    """As a model that samples, it never says a word twice alike."""

    async def take_up(self, params, inputs, past):
        async for chunk in super().take_up(params, inputs, past):
            yield Chunk(chunk.text and chunk.text + secrets.token_hex(2), meta=chunk.meta)


def random_echo_manifest(**arguments):
    written = fake_pipelines.manifest(("thinker", "voice"), thinker=arguments)
    written["spec"]["topology"]["stages"][0]["engine"] = f"{__name__}.RandomEcho"
    return written


def resumptions():
    """This process's so far, by outcome."""
    found = collections.Counter()
    for family in RESUMPTIONS.collect():
        for sample in family.samples:
            if sample.name == "omnistage_resumptions_total":
                found[sample.labels["outcome"]] += sample.value
    return found


@contextlib.contextmanager
def counting_resumptions():
    """Those in a block."""
    before, added = resumptions(), {}
    yield added
    added |= resumptions() - before


async def idle(pipeline):
    await until(
        lambda: not any(each.server.requests() for each in itertools.chain(*pipeline.stages.values()))
    )
