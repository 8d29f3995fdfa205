"""Text in, latent frames out. The model is random, so it works on whole sentences."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import piper
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from omnistage_api import Json
from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.engines import arguments
from omnistage_runtime.engines.base import Context, Engine
from omnistage_runtime.engines.piper import pacing, phonemize, split_model
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import spoken

# A prime, so that where the noise repeats, it does not line up with the model's channels.
_NOISE_LENGTH = 65_537
_START: Json = {"sentence": 0}


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    num_threads: int = Field(1, ge=1)


class _Scales(BaseModel):
    model_config = ConfigDict(extra="forbid")

    noise_scale: float = Field(ge=0)
    length_scale: float = Field(gt=0)
    noise_w_scale: float = Field(ge=0)


class AcousticEngine(Engine):
    abilities = frozenset({"language", "seed"})
    concurrency = 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        threads = arguments.parse(_Arguments, context.settings.engine_args).num_threads
        half = split_model.load(context, "acoustic")
        self.name, self.model_config, self.voice_names = half.name, half.config, [half.name]
        self._voice = piper.PiperVoice(half.session(threads), piper.PiperConfig.from_dict(half.config))
        own = {name: getattr(self._voice.config, name) for name in _Scales.model_fields}
        chosen = own | context.settings.default_sampling_params | context.stage.sampling_constraints
        self._scales = arguments.parse(_Scales, chosen, "the sampling parameters")
        language = half.config.get("language", {})
        self._languages = [language[key] for key in ("name_english", "family", "code") if key in language]
        self._thread = ThreadPoolExecutor(1)
        self._worker = pacing.DeadlineExecutor(self._thread)

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {}, [Chunk("Hello.")]

    def admit(self, params: Json) -> None:
        if params.get("voice") not in (None, self.name):
            known = f"use {self.name!r}, or one of OpenAI's voice names, such as 'alloy'"
            raise RequestError(f"There is no voice {params['voice']!r}; {known}.", param="voice")
        languages = [*self._languages, "Auto"]
        if (params.get("language") or "auto").lower().replace("-", "_") not in map(str.lower, languages):
            message = f"The voice {self.name!r} speaks one language; use one of: {', '.join(languages)}."
            raise RequestError(message, param="language")

    def resumption(self, params: Json) -> resuming.Way:
        return resuming.Way.SEEK

    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        return self.take_up(params, inputs, None)

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past | None
    ) -> AsyncGenerator[Chunk, None]:
        """Each utterance has a seed of its own, so it can be made again without those before it."""
        seed = resuming.seed() if params.get("seed") is None else params["seed"] % 2**64
        pace, config, speed = pacing.PlaybackDeadline(), self._voice.config, params.get("speed", 1)
        pace.underrun_at = asyncio.get_running_loop().time() if past else None
        async for sentence, place in self._sentences(inputs, past.state if past else _START):
            parts = await self._worker.run(pace, phonemize.utterances, self._voice, sentence)
            for part in range(place["parts"], len(parts)):
                chance = np.random.default_rng([seed, place["sentence"], part])
                frames = await self._worker.run(pace, self._say, parts[part], speed, chance)
                with pace.sending(len(frames) * config.hop_length / config.sample_rate):
                    yield Chunk(tensors={"codes": frames}, mark=Mark(place | {"parts": part + 1}))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _sentences(
        self, inputs: AsyncIterator[Chunk], reached: Json
    ) -> AsyncIterator[tuple[str, Json]]:
        """From the one that was reached, each with its number, a checksum so far, and its parts done."""
        number = digest = 0
        async for sentence in spoken.split(chunk.text async for chunk in inputs):
            number, digest = number + 1, zlib.crc32(sentence.encode(), digest)
            if number > reached["sentence"]:
                yield sentence, {"sentence": number, "digest": digest, "parts": 0}
            elif number == reached["sentence"]:
                if digest != reached["digest"]:
                    raise resuming.MismatchError(self.context.stage.model_stage)
                yield sentence, reached
        if number < reached["sentence"]:
            raise resuming.MismatchError(self.context.stage.model_stage)

    def _say(self, phonemes: list[str], speed: float, chance: np.random.Generator) -> NDArray[Any]:
        ids, noise = self._voice.phonemes_to_ids(phonemes), chance.standard_normal(_NOISE_LENGTH, np.float32)
        frames = self._latents(ids, speed, noise)
        if speed != 1:
            # The model rounds each phoneme up to whole frames, so alone it goes only part of the way.
            count = max(1, round(len(self._latents(ids, 1, noise)) / speed))
            frames = frames[np.linspace(0, len(frames) - 1, count).round().astype(int)]
        return frames

    def _latents(self, ids: list[int], speed: float, noise: NDArray[Any]) -> NDArray[Any]:
        scales = self._scales
        feed = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(
                [scales.noise_scale, scales.length_scale / speed, scales.noise_w_scale], np.float32
            ),
            split_model.NOISE: noise,
        }
        (latents,) = self._voice.session.run(None, feed)
        return np.asarray(latents[0].T)
