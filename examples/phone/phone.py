"""A processor and an engine of one's own: a voice that knows the jargon, and sounds like a telephone."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

import numpy as np

from omnistage_api import Json
from omnistage_runtime import chunks, processors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Context, Engine
from omnistage_runtime.processors import sentences

SPOKEN = {"k8s": "Kubernetes", "kubectl": "cube control", "etcd": "et see dee"}
TAPS = 101


def pronounce(text: str) -> str:
    return re.sub(r"\w+", lambda word: SPOKEN.get(word[0].lower(), word[0]), text)


@processors.chunks
async def by_sentence(
    context: processors.Context, outputs: AsyncIterator[Chunk]
) -> AsyncGenerator[Chunk, None]:
    """A word may arrive in several tokens, so this waits for each sentence's end."""
    async for sentence in sentences.split(chunk.text async for chunk in outputs):
        yield Chunk(pronounce(sentence) + "\n")


@processors.payload
def at_once(context: processors.Context, outputs: Sequence[Chunk]) -> Chunk:
    return Chunk(pronounce("".join(chunk.text for chunk in outputs)))


class Line(Engine):
    """Passes only the frequencies between `low_hertz` and `high_hertz`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._band = context.settings.engine_args["low_hertz"], context.settings.engine_args["high_hertz"]

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        before = np.zeros(TAPS - 1)
        async for chunk in inputs:
            rate = chunk.meta["sample_rate"]
            low, high = (2 * hertz / rate for hertz in self._band)
            steps = np.arange(TAPS) - TAPS // 2
            taps = (high * np.sinc(high * steps) - low * np.sinc(low * steps)) * np.hamming(TAPS)
            samples = np.concatenate([before, chunk.tensors["audio"]])
            before = samples[1 - TAPS :]
            yield chunks.audio(np.convolve(samples, taps, "valid"), rate)
