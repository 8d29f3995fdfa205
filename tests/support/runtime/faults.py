"""Kills stages at chosen points of a request, and reads the response that the client then gets."""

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
async def killing(pipeline, name, points, fault=None):
    """Pause the stage's engine after each of these total numbers of chunks, and await `fault`.

    The default fault starts another replica, and kills the paused one. Every point must be reached.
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
                        tasks.append(asyncio.create_task((fault or kill)()))
                        await asyncio.Future()
                    yield chunk

        return watched

    # An engine that can resume implements `generate` by calling `take_up`.
    generates = inspect.isasyncgenfunction(engine.generate)
    method = "generate" if generates else "take_up"
    with mock.patch.object(engine, method, watching(getattr(engine, method))):
        try:
            yield
        finally:
            await asyncio.gather(*tasks)
    assert not points


async def spoken_response(pipeline, content, listen=lambda text, audio: None, **options):
    """Return a spoken response's text, audio, finish reason and usage. `listen` sees the first two grow."""
    fields = ALOUD | {"stream": True, "stream_options": {"include_usage": True}} | options
    text, audio, ending = "", bytearray(), None
    async for chunk in await pipeline.client.chat.completions.create(
        model=pipeline.replicas.graph.served_model_name, messages=payloads.user_messages(content), **fields
    ):
        for choice in chunk.choices:
            text, ending = text + (choice.delta.content or ""), choice.finish_reason
            audio += base64.b64decode(getattr(getattr(choice.delta, "audio", None), "data", None) or "")
            listen(text, audio)
    return text, bytes(audio), ending, chunk.usage


async def speech_bytes(pipeline, text):
    asked = {"model": pipeline.replicas.graph.served_model_name, "voice": "alloy", "response_format": "pcm"}
    return (await pipeline.client.audio.speech.create(input=text, **asked)).content


class RandomEcho(engines.Echo):
    """An echo that adds random text to each word, so that it never repeats itself, as if it sampled."""

    async def take_up(self, params, inputs, past):
        async for chunk in super().take_up(params, inputs, past):
            yield Chunk(chunk.text and chunk.text + secrets.token_hex(2), meta=chunk.meta)


def random_echo_manifest(**arguments):
    written = fake_pipelines.manifest(("thinker", "voice"), thinker=arguments)
    written["spec"]["topology"]["stages"][0]["engine"] = f"{__name__}.RandomEcho"
    return written


def resumptions():
    """Return this process's number of resumptions, by outcome."""
    found = collections.Counter()
    for family in RESUMPTIONS.collect():
        for sample in family.samples:
            if sample.name == "omnistage_resumptions_total":
                found[sample.labels["outcome"]] += sample.value
    return found


@contextlib.contextmanager
def counting_resumptions():
    """Yield a dictionary that, after the block, holds the block's number of resumptions by outcome."""
    before, added = resumptions(), {}
    yield added
    added |= resumptions() - before


async def idle(pipeline):
    await until(
        lambda: not any(stage.server.requests() for stage in itertools.chain(*pipeline.stages.values()))
    )
