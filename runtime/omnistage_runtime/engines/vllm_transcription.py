"""Sound in, text out, for any model that vLLM can transcribe with. Each clip gives one chunk."""

import collections
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vllm import SamplingParams
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models import supports_transcription
from vllm.multimodal.audio import split_audio
from vllm.renderers.inputs.preprocess import parse_model_prompt

from omnistage_api import Json
from omnistage_runtime import chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import vllm_base
from omnistage_runtime.engines.base import Context
from omnistage_runtime.errors import RequestError, StartError

_WHISPER_HINT = "<|startofprev|>"


class TranscriptionEngine(vllm_base.VllmEngine):
    task_defaults = {"temperature": 0}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._model = get_model_cls(self.llm.model_config)
        if not supports_transcription(self._model):
            raise StartError(f"{context.stage.model} is not a speech-to-text model; change input_type.")
        self._config = self._model.get_speech_to_text_config(self.llm.model_config, "transcribe")
        self._is_whisper = self.llm.model_config.hf_config.model_type == "whisper"

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        silence = chunks.audio(np.zeros(chunks.HEARING_RATE), chunks.HEARING_RATE)
        return {"sampling": {"max_tokens": 2}}, [silence]

    def admit(self, params: Json) -> None:
        super().admit(params)
        if params.get("language"):
            with vllm_base.as_bad_request("language"):
                self._model.validate_language(params["language"])

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        async for clip in inputs:
            pieces, usage = self._split(clip), collections.Counter[str]()
            language = params.get("language") or await self._detect_language(pieces[0])
            texts = [await self._transcribe(piece, language, params, usage) for piece in pieces]
            separator = "" if language in self._model.no_space_languages else " "
            yield Chunk(separator.join(filter(None, texts)), meta={"usage": dict(usage)})

    def _split(self, clip: Chunk) -> list[NDArray[Any]]:
        """The clip in pieces that the model can take, cut where it is quiet."""
        samples, rate, config = clip.tensors["audio"], clip.meta["sample_rate"], self._config
        if rate != config.sample_rate:
            raise RequestError(f"The model hears {config.sample_rate:g} Hz, but was given {rate} Hz.", 500)
        if not config.allow_audio_chunking:
            return [samples.copy()]
        limits = config.max_audio_clip_s, config.overlap_chunk_second, config.min_energy_split_window_size
        return list(split_audio(samples.copy(), rate, *limits))

    async def _detect_language(self, samples: NDArray[Any]) -> str | None:
        if not self._model.supports_explicit_language_detection:
            return None
        tokenizer = self.llm.get_tokenizer()
        languages = self._model.get_language_token_ids(tokenizer)
        sampling = SamplingParams(max_tokens=1, temperature=0, allowed_token_ids=languages)
        with vllm_base.as_bad_request():
            prompt = await self._render(self._model.get_language_detection_prompt(samples, self._config))
        _, tokens = await self._complete(prompt, sampling)
        return str(self._model.parse_language_detection_output(tokens, tokenizer))

    async def _transcribe(
        self, samples: NDArray[Any], language: str | None, params: Json, usage: collections.Counter[str]
    ) -> str:
        hint = params.get("prompt", "").strip()
        with vllm_base.as_bad_request("prompt" if hint else None):
            request = SpeechToTextParams(
                audio=samples,
                stt_config=self._config,
                model_config=self.llm.model_config,
                language=language,
                request_prompt=hint,
            )
            render = self._render_whisper_hint if hint and self._is_whisper else self._render
            prompt = await render(self._model.get_generation_prompt(request))
        text, tokens = await self._complete(prompt, self.sampling(params.get("sampling", {})))
        read = prompt.get("decoder_prompt", prompt)["prompt_token_ids"]
        usage.update(vllm_base.usage(len(read), len(tokens)))
        return str(self._model.post_process_output(text)).strip()

    async def _render(self, prompt: Any) -> Any:
        parsed = parse_model_prompt(self.llm.model_config, prompt)
        (rendered,) = await self.llm.renderer.render_cmpl_async([parsed])
        return rendered

    async def _render_whisper_hint(self, prompt: Any) -> Any:
        """vLLM 0.30 misnames the token that opens a hint, and puts another before it. Each gives garbage."""
        decoder = prompt["decoder_prompt"]
        decoder["prompt"] = decoder["prompt"].replace("<|prev|>", f"{_WHISPER_HINT} ", 1)
        rendered = await self._render(prompt)
        tokens = rendered["decoder_prompt"]["prompt_token_ids"]
        del tokens[: tokens.index(self.llm.get_tokenizer().convert_tokens_to_ids(_WHISPER_HINT))]
        # The transcript shares the context with its hint, and would be cut short.
        if len(tokens) > (most := self.llm.model_config.max_model_len // 2):
            raise RequestError(f"The prompt takes {len(tokens)} tokens; the most is {most}.", param="prompt")
        return rendered

    async def _complete(self, prompt: Any, sampling: SamplingParams) -> tuple[str, list[int]]:
        async with contextlib.aclosing(self.run(prompt, sampling)) as outputs:
            steps = [output.outputs[0] async for output in outputs]
        return "".join(step.text for step in steps), [token for step in steps for token in step.token_ids]
