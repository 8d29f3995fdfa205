"""The vLLM engine for speech to text. It serves Whisper, and every other model that vLLM transcribes with."""

import asyncio
import collections
import contextlib
import math
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, NamedTuple

import numpy as np
from vllm import SamplingParams
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.model_executor.model_loader import get_model_cls
from vllm.model_executor.models import supports_transcription
from vllm.renderers.inputs.preprocess import parse_model_prompt

from omnistage_api import Json
from omnistage_runtime import chunks, resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.vllm import base, output_chunks, request_errors, whisper
from omnistage_runtime.engines.vllm.audio_windows import AudioWindow
from omnistage_runtime.errors import RequestError, StartError

# A *hint* is the request's `prompt` field: text that guides the transcription. Without a hint, Whisper's
# prompt has these tokens: start, language, task, and whether to write timestamps.
_WHISPER_PROMPT_TOKENS = 4


class _WindowResult(NamedTuple):
    """The model's output for one window."""

    text: str
    tokens: list[whisper.ScoredToken]
    usage: dict[str, int]
    temperature: float
    filled_context: bool


class TranscriptionEngine(base.ContinuingEngine):
    """The engine of a vLLM stage whose input type is `audio`. It transcribes a clip one window at a time."""

    task_defaults = {"temperature": 0}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._model = get_model_cls(self.llm.model_config)
        if not supports_transcription(self._model):
            raise StartError(f"{context.stage.model} is not a speech-to-text model; change input_type.")
        self._config = self._model.get_speech_to_text_config(self.llm.model_config, "transcribe")
        if self._config.sample_rate != chunks.INPUT_SAMPLE_RATE:
            raise StartError(f"{context.stage.model} takes {self._config.sample_rate:g} Hz, and not 16,000.")
        # Long recordings leave half of vLLM's sequence slots free, so that a short clip does not queue.
        max_num_seqs = self.llm.vllm_config.scheduler_config.max_num_seqs
        self._long_recording_slots = asyncio.Semaphore(math.ceil(max_num_seqs / 2))
        self._whisper = None
        if self.llm.model_config.hf_config.model_type == "whisper":
            self._whisper = whisper.WhisperVocabulary(self.tokenizer)
            self.abilities = frozenset({"segments", "translate"})

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        tone = chunks.audio(np.sin(np.arange(chunks.INPUT_SAMPLE_RATE) / 10), chunks.INPUT_SAMPLE_RATE)
        return {"sampling": {"max_tokens": 2}}, [tone]

    def admit(self, params: Json) -> None:
        super().admit(params)
        if language := self._requested_language(params):
            with request_errors.as_bad_request("language"):
                self._model.validate_language(language)
        if self._whisper:
            count = _WHISPER_PROMPT_TOKENS + len(self._whisper.hint_tokens(params.get("prompt", "")))
            # The transcript shares the context with its hint.
            limit = self.llm.model_config.max_model_len // 2
            if count > limit:
                raise RequestError(f"The prompt takes {count} tokens; the most is {limit}.", param="prompt")

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past
    ) -> AsyncGenerator[Chunk, None]:
        """Yield a chunk for each clip. With `piecewise`, there is one clip, and a chunk for each window."""
        emitted = list(past.said)
        if emitted and params.get("piecewise"):
            clips_to_skip = 0
            plan = emitted[-1].meta["plan"]
        else:
            clips_to_skip = len(emitted)
            plan = None
        async for clip in inputs:
            if clips_to_skip:
                clips_to_skip -= 1
                continue
            if clip.meta["sample_rate"] != chunks.INPUT_SAMPLE_RATE:
                raise RequestError(f"The model takes 16000 Hz, and not {clip.meta['sample_rate']}.", 500)
            recording = AudioWindow(clip.tensors["audio"])
            async with contextlib.aclosing(self._transcribe(recording, params, plan)) as parts:
                if params.get("piecewise"):
                    async for part in parts:
                        yield part
                else:
                    yield _join([part async for part in parts])

    async def _plan(self, recording: AudioWindow, params: Json) -> Json:
        """Return the windows to transcribe (`pending`), the language, and the next separator (`gap`)."""
        windows = [recording]
        if self._config.allow_audio_chunking:
            windows = recording.split(self._config.max_audio_clip_s)
        # A model hallucinates words for silence.
        pending = [window for window in windows if not window.is_silent]
        language = self._requested_language(params)
        if pending and not language:
            language = await self._detect_language(pending[0])
        return {"pending": [window.bounds() for window in pending], "language": language, "gap": ""}

    async def _transcribe(
        self, recording: AudioWindow, params: Json, plan: Json | None
    ) -> AsyncGenerator[Chunk, None]:
        """Yield a chunk for each window.

        Each chunk holds the plan for the remaining windows, so that another replica can resume from it.
        """
        plan = plan or await self._plan(recording, params)
        pending = [recording.window_at(*bounds) for bounds in plan["pending"]]
        language = plan["language"]
        separator = plan["gap"]
        uses_spaces = params.get("translate") or language not in self._model.no_space_languages
        language_name = self._model.supported_languages.get(language, language or "").lower()
        slot = self._long_recording_slots if len(pending) > 1 else contextlib.nullcontext()
        while pending:
            window = pending.pop(0)
            async with slot:
                result = await self._transcribe_window(window, language, params)
            text = ""
            segments: list[Json] = []
            retries = window.retries(result.temperature) if result.filled_context else []
            if retries:
                pending = retries + pending
            elif params.get("segments"):
                segments, remainder = await self._segments(window, result)
                text = "".join(segment["text"] for segment in segments).strip()
                pending = remainder + pending
            else:
                text = str(self._model.post_process_output(result.text)).strip()
            if text:
                text = separator + text
                if uses_spaces:
                    separator = " "
            plan = plan | {"pending": [later.bounds() for later in pending], "gap": separator}
            meta = {"usage": result.usage, "language": language_name, "segments": segments, "plan": plan}
            yield Chunk(text, meta=meta)

    def _requested_language(self, params: Json) -> str | None:
        """Return the code of the request's language, which it may give by its English name."""
        requested: str | None = params.get("language")
        names = {**self._model.get_other_languages(), **self._model.supported_languages}
        return next((code for code, name in names.items() if name.lower() == requested), requested)

    async def _detect_language(self, window: AudioWindow) -> str | None:
        if not self._model.supports_explicit_language_detection:
            return None
        languages = self._model.get_language_token_ids(self.tokenizer)
        first = await self._first_token(window, allowed_token_ids=languages)
        return str(self._model.parse_language_detection_output(first.token_ids, self.tokenizer))

    async def _first_token(self, window: AudioWindow, **options: Any) -> Any:
        """Return the model's first output after the start token.

        That token names the language, or says that there is no speech.
        """
        prompt = self._model.get_language_detection_prompt(window.samples.copy(), self._config)
        sampling = SamplingParams(max_tokens=1, temperature=0, **options)
        (first,) = await self._complete(await self._render(prompt), sampling)
        return first

    async def _transcribe_window(
        self, window: AudioWindow, language: str | None, params: Json
    ) -> _WindowResult:
        prompt = await self._prompt(window, language, params)
        requested = dict(params.get("sampling", {}))
        if window.temperature:
            requested |= {"temperature": window.temperature, "seed": 0}
        if self._whisper and params.get("segments"):
            requested |= {"logprobs": 0, "logit_bias": self._whisper.timestamp_bias}
        sampling = self.sampling(requested)
        outputs = await self._complete(prompt, sampling)
        tokens = []
        for output in outputs:
            for token, logprobs in zip(output.token_ids, output.logprobs or (), strict=False):
                tokens.append(whisper.ScoredToken(token, logprobs[token].logprob))
        prompt_length = len(prompt.get("decoder_prompt", prompt)["prompt_token_ids"])
        return _WindowResult(
            text="".join(output.text for output in outputs),
            tokens=tokens,
            usage=output_chunks.usage(prompt_length, sum(len(output.token_ids) for output in outputs)),
            temperature=sampling.temperature,
            filled_context=outputs[-1].finish_reason == "length" and "max_tokens" not in requested,
        )

    async def _prompt(self, window: AudioWindow, language: str | None, params: Json) -> Any:
        hint = params.get("prompt", "").strip()
        request = SpeechToTextParams(
            audio=window.samples.copy(),
            stt_config=self._config,
            model_config=self.llm.model_config,
            language=language,
            task_type="translate" if params.get("translate") else "transcribe",
            request_prompt="" if self._whisper else hint,
        )
        with request_errors.as_bad_request("prompt" if hint else None):
            prompt = await self._render(self._model.get_generation_prompt(request))
        if self._whisper:
            tokens = prompt["decoder_prompt"]["prompt_token_ids"]
            tokens[:0] = self._whisper.hint_tokens(hint)
            if params.get("segments"):
                tokens[tokens.index(self._whisper.no_timestamps)] = self._whisper.first_timestamp
        return prompt

    async def _segments(
        self, window: AudioWindow, result: _WindowResult
    ) -> tuple[list[Json], list[AudioWindow]]:
        """Return the window's segments, and the end of the window if the model has not transcribed it."""
        assert self._whisper
        no_speech = self._whisper.no_speech
        first = await self._first_token(window, logprob_token_ids=[no_speech])
        no_speech_prob = math.exp(first.logprobs[0][no_speech].logprob)
        shared = {"temperature": result.temperature, "no_speech_prob": no_speech_prob}
        segments = self._whisper.segments(result.tokens, window.start, window.seconds)
        covered_seconds = segments[-1]["end"] - window.start if segments else 0
        rest = window.after(covered_seconds)
        has_rest = self._whisper.ends_with_open_segment(result.tokens) and covered_seconds >= 1
        remainder = [rest] if has_rest and not rest.is_silent else []
        return [segment | shared for segment in segments], remainder

    async def _render(self, prompt: Any) -> Any:
        parsed = parse_model_prompt(self.llm.model_config, prompt)
        (rendered,) = await self.llm.renderer.render_cmpl_async([parsed])
        return rendered

    async def _complete(self, prompt: Any, sampling: SamplingParams) -> list[Any]:
        async with contextlib.aclosing(self.run(prompt, sampling)) as outputs:
            return [output.outputs[0] async for output in outputs]


def _join(parts: list[Chunk]) -> Chunk:
    """Join the chunks of a clip's windows into one chunk."""
    usage = collections.Counter(output_chunks.usage(0, 0))
    segments = []
    for part in parts:
        usage.update(part.meta["usage"])
        segments += part.meta["segments"]
    meta: Json = {"usage": dict(usage), "segments": segments}
    if parts:
        meta["language"] = parts[0].meta["language"]
    return Chunk("".join(part.text for part in parts), meta=meta)
