"""Latent frames in, sound out, window by window, so that playback starts before a sentence is decoded."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnistage_api import Json
from omnistage_runtime import chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import piper_voice
from omnistage_runtime.engines.base import Context
from omnistage_runtime.processors import windows


class Code2WavEngine(piper_voice.PiperEngine):
    """Takes chunks whose tensor `codes` is one utterance, as [frames, channels]."""

    def __init__(self, context: Context) -> None:
        self._windowing = piper_voice.settings(windows.Windowing, context.stage.edge, "the connector's extra")
        super().__init__(context, "vocoder")
        (self._input,) = self.session.get_inputs()

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {}, [Chunk(tensors={"codes": np.zeros((32, self._input.shape[1]), np.float32)})]

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        first = True
        async for utterance in inputs:
            codes = utterance.tensors["codes"]
            for window in self._windowing.cut(len(codes), first):
                by_frame = await self.compute(self._decode, codes[window.read])
                yield chunks.audio(by_frame[window.keep].ravel(), self.config["audio"]["sample_rate"])
            first = False

    def _decode(self, codes: NDArray[Any]) -> NDArray[Any]:
        (sound,) = self.session.run(None, {self._input.name: np.ascontiguousarray(codes.T[None])})
        return np.asarray(sound).reshape(len(codes), -1)
