"""Three engines that do no work, so that a benchmark measures only the transport of their chunks.

The first writes the time into each chunk, as one bit in each of its first samples, which survives encoding.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.serving.clients import TimedResponse
from omnistage_api import API_VERSION, Json
from omnistage_runtime import chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Engine

RATE = 24_000
SAMPLES = 480
_BITS = 64


class Timings(NamedTuple):
    """When each chunk was made, and when the client had received all of it."""

    made: NDArray[np.float64]
    arrived: NDArray[np.float64]


class Source(Engine):
    """Produces the number of chunks that its prompt gives, at the interval that it gives."""

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        count, interval = map(float, (await anext(inputs)).text.split())
        began = time.monotonic()
        for number in range(int(count)):
            if interval:
                await asyncio.sleep(began + number * interval - time.monotonic())
            samples = np.zeros(SAMPLES, np.float32)
            samples[:_BITS] = np.unpackbits(np.frombuffer(time.monotonic_ns().to_bytes(_BITS // 8), np.uint8))
            yield Chunk(tensors={"codes": samples})


class Relay(Engine):
    """Passes its input on unchanged."""

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        async for chunk in inputs:
            yield chunk


class Voice(Engine):
    """Outputs its input as audio."""

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        async for chunk in inputs:
            yield chunks.audio(chunk.tensors["codes"], RATE)


def manifest() -> Json:
    stages: list[Json] = [
        {
            "stage_id": number,
            "model_stage": engine.__name__.lower(),
            "execution_type": "llm_generation",
            "engine": f"{__name__}.{engine.__name__}",
            "input_type": "codes" if number else "text",
            "input_sources": [number - 1] if number else [],
        }
        for number, engine in enumerate((Source, Relay, Voice))
    ]
    stages[-1] |= {"final_output": True, "final_output_type": "audio"}
    spec = {"model": "noop", "topology": {"stages": stages}, "deploy": {"async_chunk": True}}
    return {"apiVersion": API_VERSION, "kind": "OmniPipeline", "metadata": {"name": "noop"}, "spec": spec}


def request(count: int, interval: float = 0) -> Json:
    """Return a body for /v1/audio/speech. With no interval, chunks are made as fast as they are read."""
    return {"input": f"{count} {interval}", "response_format": "pcm"}


def timings(response: TimedResponse, count: int) -> Timings:
    """Return the timings of a response. Raise unless it has `count` chunks, in order."""
    samples = np.frombuffer(response.body, "<i2").reshape(-1, SAMPLES)
    made = np.packbits(samples[:, :_BITS] > 0, axis=1).view(">u8").ravel() / 1e9
    if len(made) != count or (np.diff(made) < 0).any():
        raise RuntimeError(f"{len(made)} chunks came where {count} were asked for, or not in order")
    times, sizes = zip(*((at, len(piece)) for at, piece in response.pieces), strict=True)
    ends = np.arange(1, count + 1) * samples[0].nbytes
    return Timings(made, np.take(times, np.searchsorted(np.cumsum(sizes), ends)))
