"""Sound in, text out, for any model that vLLM can transcribe with."""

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

# Whisper's prompt without a hint: start, language, task, and whether to write times.
_MARKERS = 4


class _Answer(NamedTuple):
    text: str
    steps: list[whisper.ScoredToken]
    usage: dict[str, int]
    temperature: float
    cut_off: bool


class TranscriptionEngine(base.ContinuingEngine):
    """Transcribes each clip, a stretch of the model's window at a time."""

    task_defaults = {"temperature": 0}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._model = get_model_cls(self.llm.model_config)
        if not supports_transcription(self._model):
            raise StartError(f"{context.stage.model} is not a speech-to-text model; change input_type.")
        self._config = self._model.get_speech_to_text_config(self.llm.model_config, "transcribe")
        if self._config.sample_rate != chunks.INPUT_SAMPLE_RATE:
            raise StartError(f"{context.stage.model} hears {self._config.sample_rate:g} Hz, and not 16,000.")
        # Long recordings leave half of vLLM's places free, so that a spoken question need not queue for one.
        places = self.llm.vllm_config.scheduler_config.max_num_seqs
        self._long_recordings = asyncio.Semaphore(math.ceil(places / 2))
        self._whisper = None
        if self.llm.model_config.hf_config.model_type == "whisper":
            self._whisper = whisper.WhisperVocabulary(self.tokenizer)
            self.abilities = frozenset({"segments", "translate"})

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        hum = chunks.audio(np.sin(np.arange(chunks.INPUT_SAMPLE_RATE) / 10), chunks.INPUT_SAMPLE_RATE)
        return {"sampling": {"max_tokens": 2}}, [hum]

    def admit(self, params: Json) -> None:
        super().admit(params)
        if language := self._asked_language(params):
            with request_errors.as_bad_request("language"):
                self._model.validate_language(language)
        # The transcript shares the context with its hint.
        count = _MARKERS + len(self._whisper.hint(params.get("prompt", ""))) if self._whisper else 0
        if count > (most := self.llm.model_config.max_model_len // 2):
            raise RequestError(f"The prompt takes {count} tokens; the most is {most}.", param="prompt")

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past
    ) -> AsyncGenerator[Chunk, None]:
        """A chunk for each clip; or with `piecewise`, which is for one clip, for each stretch of it."""
        said = list(past.said)
        done, plan = (0, said[-1].meta["plan"]) if said and params.get("piecewise") else (len(said), None)
        async for clip in inputs:
            if (done := done - 1) >= 0:
                continue
            if clip.meta["sample_rate"] != chunks.INPUT_SAMPLE_RATE:
                raise RequestError(f"The model hears 16000 Hz, and not {clip.meta['sample_rate']}.", 500)
            whole = AudioWindow(clip.tensors["audio"])
            async with contextlib.aclosing(self._transcribe(whole, params, plan)) as parts:
                if params.get("piecewise"):
                    async for part in parts:
                        yield part
                else:
                    yield _joined([part async for part in parts])

    async def _plan(self, clip: AudioWindow, params: Json) -> Json:
        stretches = clip.split(self._config.max_audio_clip_s) if self._config.allow_audio_chunking else [clip]
        # A model makes up words for silence.
        pending = [stretch for stretch in stretches if not stretch.silent]
        language = self._asked_language(params)
        if pending and not language:
            language = await self._detect_language(pending[0])
        return {"pending": [each.bounds() for each in pending], "language": language, "gap": ""}

    async def _transcribe(
        self, clip: AudioWindow, params: Json, plan: Json | None
    ) -> AsyncGenerator[Chunk, None]:
        """Each chunk has the plan for what is left, with which another replica can go on."""
        plan = plan or await self._plan(clip, params)
        pending, language, gap = [clip.part(*each) for each in plan["pending"]], plan["language"], plan["gap"]
        spaced = params.get("translate") or language not in self._model.no_space_languages
        name = self._model.supported_languages.get(language, language or "").lower()
        is_long = len(pending) > 1
        while pending:
            stretch = pending.pop(0)
            async with self._long_recordings if is_long else contextlib.nullcontext():
                answer = await self._listen(stretch, language, params)
            text, segments = "", list[Json]()
            if answer.cut_off and (retries := stretch.retries(answer.temperature)):
                pending[:0] = retries
            elif params.get("segments"):
                segments, rest = await self._timed(stretch, answer)
                text, pending[:0] = "".join(segment["text"] for segment in segments).strip(), rest
            else:
                text = str(self._model.post_process_output(answer.text)).strip()
            text, gap = text and gap + text, " " if text and spaced else gap
            plan = plan | {"pending": [each.bounds() for each in pending], "gap": gap}
            yield Chunk(
                text, meta={"usage": answer.usage, "language": name, "segments": segments, "plan": plan}
            )

    def _asked_language(self, params: Json) -> str | None:
        """Return the code of the request's language, which it may give by its English name."""
        asked: str | None = params.get("language")
        names = {**self._model.get_other_languages(), **self._model.supported_languages}
        return next((code for code, name in names.items() if name.lower() == asked), asked)

    async def _detect_language(self, stretch: AudioWindow) -> str | None:
        if not self._model.supports_explicit_language_detection:
            return None
        languages = self._model.get_language_token_ids(self.tokenizer)
        first = await self._first_token(stretch, allowed_token_ids=languages)
        return str(self._model.parse_language_detection_output(first.token_ids, self.tokenizer))

    async def _first_token(self, stretch: AudioWindow, **options: Any) -> Any:
        prompt = await self._render(
            self._model.get_language_detection_prompt(stretch.samples.copy(), self._config)
        )
        (first,) = await self._complete(prompt, SamplingParams(max_tokens=1, temperature=0, **options))
        return first

    async def _listen(self, stretch: AudioWindow, language: str | None, params: Json) -> _Answer:
        prompt, asked = await self._prompt(stretch, language, params), dict(params.get("sampling", {}))
        if stretch.temperature:
            asked |= {"temperature": stretch.temperature, "seed": 0}
        if self._whisper and params.get("segments"):
            asked |= {"logprobs": 0, "logit_bias": self._whisper.time_bias}
        outputs = await self._complete(prompt, sampling := self.sampling(asked))
        read = prompt.get("decoder_prompt", prompt)["prompt_token_ids"]
        return _Answer(
            "".join(output.text for output in outputs),
            [
                whisper.ScoredToken(token, odds[token].logprob)
                for output in outputs
                for token, odds in zip(output.token_ids, output.logprobs or (), strict=False)
            ],
            output_chunks.usage(len(read), sum(len(output.token_ids) for output in outputs)),
            sampling.temperature,
            outputs[-1].finish_reason == "length" and "max_tokens" not in asked,
        )

    async def _prompt(self, stretch: AudioWindow, language: str | None, params: Json) -> Any:
        hint = params.get("prompt", "").strip()
        request = SpeechToTextParams(
            audio=stretch.samples.copy(),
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
            tokens[:0] = self._whisper.hint(hint)
            if params.get("segments"):
                tokens[tokens.index(self._whisper.untimed)] = self._whisper.time_zero
        return prompt

    async def _timed(self, stretch: AudioWindow, answer: _Answer) -> tuple[list[Json], list[AudioWindow]]:
        """The answer's segments, and the end of the stretch if the model left that for its next window."""
        assert self._whisper
        mark = self._whisper.no_speech
        odds = (await self._first_token(stretch, logprob_token_ids=[mark])).logprobs[0]
        shared = {"temperature": answer.temperature, "no_speech_prob": math.exp(odds[mark].logprob)}
        segments = self._whisper.segments(answer.steps, stretch.start, stretch.seconds)
        heard = segments[-1]["end"] - stretch.start if segments else 0
        rest = stretch.after(heard)
        unheard = self._whisper.breaks_off(answer.steps) and heard >= 1 and not rest.silent
        return [segment | shared for segment in segments], [rest] if unheard else []

    async def _render(self, prompt: Any) -> Any:
        parsed = parse_model_prompt(self.llm.model_config, prompt)
        (rendered,) = await self.llm.renderer.render_cmpl_async([parsed])
        return rendered

    async def _complete(self, prompt: Any, sampling: SamplingParams) -> list[Any]:
        async with contextlib.aclosing(self.run(prompt, sampling)) as outputs:
            return [output.outputs[0] async for output in outputs]


def _joined(parts: list[Chunk]) -> Chunk:
    usage = collections.Counter(output_chunks.usage(0, 0))
    for part in parts:
        usage.update(part.meta["usage"])
    segments = [segment for part in parts for segment in part.meta["segments"]]
    meta = ({"language": parts[0].meta["language"]} if parts else {}) | {
        "usage": dict(usage),
        "segments": segments,
    }
    return Chunk("".join(part.text for part in parts), meta=meta)
