"""Nothing outlives a request, whenever it is aborted."""

import asyncio
import gc
import random

import numpy as np
import pytest

from omnistage_runtime import chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import streams
from omnistage_runtime.stage import processed_edge, requests
from tests.doubles import engines
from tests.support.connectors import held_resources
from tests.support.runtime import fake_pipelines, waits
from tests.support.runtime.payloads import user_messages
from tests.support.runtime.waits import until

REQUESTS, AT_ONCE, WORDS, TURNS = 1000, 8, 3, 90


class Heavy(engines.Double):
    """Sends each word with a tensor that is too large to follow its header."""

    async def generate(self, params, inputs):
        async for chunk in inputs:
            await self.reach(chunk.text)
            yield Chunk(chunk.text, {"hidden": np.ones(1 << 18, np.float32)})


class Stalling(engines.Double):
    """Sounds each chunk and then never ends, so that every request has to be aborted."""

    async def generate(self, params, inputs):
        async for _ in inputs:
            yield chunks.audio(np.zeros(160), 16_000)
        await asyncio.Future()


def manifest():
    """thinker -> processor -> relay and a second relay -> voice."""
    whole = fake_pipelines.manifest(("thinker", "relay", "relay", "voice"))
    thinker, left, right, voice = whole["spec"]["topology"]["stages"]
    thinker["async_chunk_process_next_stage_input_func"] = "tests.doubles.processors.shout"
    left["engine"] = "tests.integration.serving.test_aborts.Heavy"
    right |= {"model_stage": "second", "input_sources": [0]}
    voice |= {"engine": "tests.integration.serving.test_aborts.Stalling", "input_sources": [1, 2]}
    return whole


def states():
    gc.collect()
    kinds = (
        requests.StageRequest,
        processed_edge.ProcessedEdge,
        streams.StreamReceiver,
        streams.StreamSender,
    )
    return sum(type(each) in kinds for each in gc.get_objects())


def ask(pipeline):
    body = {"model": "doubles", "messages": user_messages("word " * WORDS), "modalities": ["text", "audio"]}
    return asyncio.create_task(pipeline.http.post("/v1/chat/completions", json=body | {"stream": True}))


@pytest.mark.processes
async def test_a_thousand_requests_aborted_at_random_moments_leave_nothing(serve):
    before = states()
    pipeline, chance = await serve(manifest()), random.Random(5)
    first = ask(pipeline)
    await until(lambda: pipeline.ended("finished").keys() == {"thinker", "relay", "second"})
    assert states() > before
    assert held_resources.held()
    await waits.cancel(first)
    del first
    await until(lambda: not pipeline.active())
    tasks = asyncio.all_tasks()

    async def client():
        # Those that leave before their request has reached the stages do not count.
        while len(pipeline.engine("voice").admitted) <= REQUESTS:
            request = ask(pipeline)
            # Turns of the loop that the stages share, since seconds would depend on the machine's load.
            for _ in range(chance.randrange(TURNS)):
                await asyncio.sleep(0)
            await waits.cancel(request)
            assert request.cancelled()

    await asyncio.gather(*(client() for _ in range(AT_ONCE)))
    await until(lambda: not pipeline.active() and asyncio.all_tasks() <= tasks)
    assert pipeline.ended("aborted")["voice"] > REQUESTS
    for name in ("thinker", "relay", "second"):
        assert pipeline.ended("aborted")[name] > 10 < pipeline.ended("finished")[name]
    await held_resources.until_none_held()
    assert states() <= before
