"""Custom processors that respell jargon for a voice, and a custom engine that sounds like a telephone."""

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
    """Stream the text sentence by sentence, because a word may arrive in several tokens."""
    async for sentence in sentences.split(chunk.text async for chunk in outputs):
        yield Chunk(pronounce(sentence) + "\n")


@processors.payload
def at_once(context: processors.Context, outputs: Sequence[Chunk]) -> Chunk:
    """Send the whole text in one chunk. It runs when `async_chunk` is false."""
    return Chunk(pronounce("".join(chunk.text for chunk in outputs)))


class Line(Engine):
    """A band-pass filter that keeps the frequencies between `low_hertz` and `high_hertz`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._low_hertz = context.settings.engine_args["low_hertz"]
        self._high_hertz = context.settings.engine_args["high_hertz"]

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        # The filter needs the last samples of the previous chunk.
        history = np.zeros(TAPS - 1)
        async for chunk in inputs:
            rate = chunk.meta["sample_rate"]
            low = 2 * self._low_hertz / rate
            high = 2 * self._high_hertz / rate
            steps = np.arange(TAPS) - TAPS // 2
            taps = (high * np.sinc(high * steps) - low * np.sinc(low * steps)) * np.hamming(TAPS)
            samples = np.concatenate([history, chunk.tensors["audio"]])
            history = samples[1 - TAPS :]
            yield chunks.audio(np.convolve(samples, taps, "valid"), rate)
