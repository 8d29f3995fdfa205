"""The vLLM engine that turns text into token ids for another model, such as an audio codec.

The engine does not interpret the tokens. The stage's processors do.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from omnistage_api import Json, errors
from omnistage_runtime import abilities, resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.vllm import base, continuation
from omnistage_runtime.errors import RequestError, StartError
from omnistage_runtime.prompts import ArPrompt


class TokensEngine(base.ContinuingEngine):
    """The engine of a vLLM stage whose input type is `text`."""

    task_defaults = {"detokenize": False}
    own_arguments = frozenset({"voices"})
    abilities = frozenset({"sampling", *abilities.SAMPLING})

    def __init__(self, context: Context) -> None:
        if not context.stage.custom_process_input_func:
            raise StartError(
                "With input_type: text, vLLM needs a prompt builder in custom_process_input_func."
            )
        voices = context.settings.engine_args.get("voices", [])
        if not isinstance(voices, list) or not all(isinstance(name, str) and name for name in voices):
            raise StartError("The engine argument voices must be a list of names, such as [tara, leo].")
        self._voices = voices
        super().__init__(context)
        # No config.json lists the voices that a model was tuned on, and the prompt builder needs them.
        self.model_config |= {"voices": self._voices}
        self.voice_names = self._voices

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {}, [ArPrompt("Hello.", sampling={"max_tokens": 2})]

    def admit(self, params: Json) -> None:
        super().admit(params)
        voice = params.get("voice")
        if voice not in (None, *self._voices):
            remedy = errors.suggest_or_list(str(voice), self._voices or ["default"])
            raise RequestError(f"There is no voice {voice!r}; {remedy}", param="voice")
        if params.get("speed", 1) != 1:
            raise RequestError(
                "This model chooses its own pace, so speed is supported only as 1.", param="speed"
            )

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past
    ) -> AsyncGenerator[Chunk, None]:
        """Yield each prompt's `token_ids` in turn. A prompt's last chunk has `finish_reason` and `usage`."""
        earlier = iter(past.said)
        async for prompt in inputs:
            assert isinstance(prompt, ArPrompt)
            emitted = _next_completion(earlier)
            if continuation.has_ended(emitted):
                continue
            tokenized, sampling = await self.prepare(prompt, params.get("sampling", {}))
            completion = continuation.generate(self, tokenized, continuation.ensure_seed(sampling), emitted)
            async with contextlib.aclosing(continuation.skip(len(emitted), completion)) as chunks:
                async for chunk in chunks:
                    yield chunk


def _next_completion(chunks: Iterator[Chunk]) -> list[Chunk]:
    """Consume and return the chunks up to the end of one completion."""
    emitted: list[Chunk] = []
    while not continuation.has_ended(emitted) and (chunk := next(chunks, None)):
        emitted.append(chunk)
    return emitted
