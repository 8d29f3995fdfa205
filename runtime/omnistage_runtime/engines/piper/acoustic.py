"""The engine `piper_acoustic`, which turns text into latent frames.

The model uses new random noise in each run, so the outputs for two parts of a sentence would not fit
together. The engine therefore works on whole sentences.
"""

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

# A prime, so that the repetition of the noise does not line up with the model's channels.
_NOISE_LENGTH = 65_537
# The position of a request that is not resumed.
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
    """The acoustic model of a Piper voice. It yields the frames of one utterance in each chunk."""

    abilities = frozenset({"language", "seed"})
    concurrency = 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        threads = arguments.parse(_Arguments, context.settings.engine_args).num_threads
        part = split_model.load(context, "acoustic")
        self.name = part.name
        self.model_config = part.config
        self.voice_names = [part.name]
        self._voice = piper.PiperVoice(part.session(threads), piper.PiperConfig.from_dict(part.config))
        defaults = {name: getattr(self._voice.config, name) for name in _Scales.model_fields}
        scales = defaults | context.settings.default_sampling_params | context.stage.sampling_constraints
        self._scales = arguments.parse(_Scales, scales, "the sampling parameters")
        language = part.config.get("language", {})
        self._languages = [language[key] for key in ("name_english", "family", "code") if key in language]
        self._thread = ThreadPoolExecutor(1)
        self._executor = pacing.DeadlineExecutor(self._thread)

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {}, [Chunk("Hello.")]

    def admit(self, params: Json) -> None:
        if params.get("voice") not in (None, self.name):
            known = f"use {self.name!r}, or one of OpenAI's voice names, such as 'alloy'"
            raise RequestError(f"There is no voice {params['voice']!r}; {known}.", param="voice")
        languages = [*self._languages, "Auto"]
        requested = (params.get("language") or "auto").lower().replace("-", "_")
        if requested not in map(str.lower, languages):
            message = f"The voice {self.name!r} speaks one language; use one of: {', '.join(languages)}."
            raise RequestError(message, param="language")

    def resumption(self, params: Json) -> resuming.Way:
        return resuming.Way.SEEK

    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        return self.take_up(params, inputs, None)

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past | None
    ) -> AsyncGenerator[Chunk, None]:
        """Yield the frames of each utterance, and resume after `past` if it is given.

        Each utterance has its own seed, so resuming need not compute the earlier utterances again.
        """
        seed = resuming.seed() if params.get("seed") is None else params["seed"] % 2**64
        speed = params.get("speed", 1)
        config = self._voice.config
        deadline = pacing.PlaybackDeadline()
        if past:
            deadline.underrun_at = asyncio.get_running_loop().time()
        async for sentence, position in self._sentences(inputs, past.state if past else _START):
            utterances = await self._executor.run(deadline, phonemize.utterances, self._voice, sentence)
            for index in range(position["parts"], len(utterances)):
                rng = np.random.default_rng([seed, position["sentence"], index])
                frames = await self._executor.run(deadline, self._synthesize, utterances[index], speed, rng)
                with deadline.sending(len(frames) * config.hop_length / config.sample_rate):
                    yield Chunk(tensors={"codes": frames}, mark=Mark(position | {"parts": index + 1}))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _sentences(
        self, inputs: AsyncIterator[Chunk], resume_at: Json
    ) -> AsyncIterator[tuple[str, Json]]:
        """Yield the sentences from `resume_at` on, each with its position.

        A position holds the sentence's number (`sentence`), a checksum of the text so far (`digest`), and how
        many of the sentence's utterances have been sent (`parts`).
        """
        number = 0
        digest = 0
        async for sentence in spoken.split(chunk.text async for chunk in inputs):
            number += 1
            digest = zlib.crc32(sentence.encode(), digest)
            if number > resume_at["sentence"]:
                yield sentence, {"sentence": number, "digest": digest, "parts": 0}
            elif number == resume_at["sentence"]:
                if digest != resume_at["digest"]:
                    raise resuming.MismatchError(self.context.stage.model_stage)
                yield sentence, resume_at
        if number < resume_at["sentence"]:
            raise resuming.MismatchError(self.context.stage.model_stage)

    def _synthesize(self, phonemes: list[str], speed: float, rng: np.random.Generator) -> NDArray[Any]:
        ids = self._voice.phonemes_to_ids(phonemes)
        noise = rng.standard_normal(_NOISE_LENGTH, np.float32)
        frames = self._latents(ids, speed, noise)
        if speed != 1:
            # The model rounds each phoneme up to whole frames, so its length scale alone does not give the
            # exact speed. The frames are resampled to the right number.
            count = max(1, round(len(self._latents(ids, 1, noise)) / speed))
            frames = frames[np.linspace(0, len(frames) - 1, count).round().astype(int)]
        return frames

    def _latents(self, ids: list[int], speed: float, noise: NDArray[Any]) -> NDArray[Any]:
        scales = self._scales
        model_inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(
                [scales.noise_scale, scales.length_scale / speed, scales.noise_w_scale], np.float32
            ),
            split_model.NOISE: noise,
        }
        (latents,) = self._voice.session.run(None, model_inputs)
        return np.asarray(latents[0].T)
