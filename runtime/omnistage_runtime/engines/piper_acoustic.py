"""Text in, latent frames out. The model is random, so it works on whole sentences."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import piper
from pydantic import BaseModel, ConfigDict, Field

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import arguments, piper_voice
from omnistage_runtime.engines.base import Context, Engine
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import sentences

_Result = TypeVar("_Result")

# Piper reads [[...]] as phonemes, and espeak-ng reads control characters as commands.
_NOT_TEXT = re.compile(r"[\[\]\x00-\x1f]")
# Language models write Markdown, whose marks espeak-ng would read out. After a digit, * means "times".
_MARKDOWN = re.compile(r"^#+ |`|\*{2,}|(?<!\d)(?<!\d )\*")


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    num_threads: int = Field(1, ge=1)


class _Scales(BaseModel):
    model_config = ConfigDict(extra="forbid")

    noise_scale: float = Field(ge=0)
    length_scale: float = Field(gt=0)
    noise_w_scale: float = Field(ge=0)


class AcousticEngine(Engine):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        threads = arguments.parse(_Arguments, context.settings.engine_args).num_threads
        half = piper_voice.load(context, "acoustic")
        self.name, self.model_config = half.name, half.config
        self._voice = piper.PiperVoice(half.session(threads), piper.PiperConfig.from_dict(half.config))
        own = {name: getattr(self._voice.config, name) for name in _Scales.model_fields}
        chosen = own | context.settings.default_sampling_params | context.stage.sampling_constraints
        self._scales = arguments.parse(_Scales, chosen, "the sampling parameters")
        self._worker = ThreadPoolExecutor(1)

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {}, [Chunk("Hello.")]

    def admit(self, params: Json) -> None:
        if params.get("voice") not in (None, self.name):
            known = f"use {self.name!r}, or one of OpenAI's voice names, such as 'alloy'"
            raise RequestError(f"There is no voice {params['voice']!r}; {known}.", param="voice")

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        async for sentence in sentences.split(chunk.text async for chunk in inputs):
            words = _NOT_TEXT.sub(" ", _MARKDOWN.sub("", sentence))
            for phonemes in await self._compute(self._voice.phonemize, words):
                if phonemes:
                    yield await self._compute(self._latents, phonemes, params.get("speed", 1))

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    async def _compute(self, work: Callable[..., _Result], *given: Any) -> _Result:
        """Run one step on the engine's thread. Requests take turns, step by step."""
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *given)

    def _latents(self, phonemes: list[str], speed: float) -> Chunk:
        ids, scales = self._voice.phonemes_to_ids(phonemes), self._scales
        feed = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(
                [scales.noise_scale, scales.length_scale / speed, scales.noise_w_scale], np.float32
            ),
        }
        (latents,) = self._voice.session.run(None, feed)
        return Chunk(tensors={"codes": latents[0].T})
