"""Text in, token ids out: a language model whose tokens are another model's input, as a codec's are.

What the tokens mean is for the stage's processors to know.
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
    task_defaults = {"detokenize": False}
    own_arguments = frozenset({"voices"})
    abilities = frozenset({"sampling", *abilities.SAMPLING})

    def __init__(self, context: Context) -> None:
        if not context.stage.custom_process_input_func:
            raise StartError(
                "With input_type: text, vLLM needs a prompt builder in custom_process_input_func."
            )
        self._voices = context.settings.engine_args.get("voices", [])
        if not isinstance(self._voices, list) or not all(
            isinstance(name, str) and name for name in self._voices
        ):
            raise StartError("The engine argument voices must be a list of names, such as [tara, leo].")
        super().__init__(context)
        # No config.json lists the voices that a model was tuned on, and the prompt builder needs them.
        self.model_config |= {"voices": self._voices}
        self.voice_names = self._voices

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {}, [ArPrompt("Hello.", sampling={"max_tokens": 2})]

    def admit(self, params: Json) -> None:
        super().admit(params)
        if (voice := params.get("voice")) not in (None, *self._voices):
            remedy = errors.suggest_or_list(str(voice), self._voices or ["default"])
            raise RequestError(f"There is no voice {voice!r}; {remedy}", param="voice")
        if params.get("speed", 1) != 1:
            raise RequestError(
                "This model chooses its own pace, so speed is supported only as 1.", param="speed"
            )

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past
    ) -> AsyncGenerator[Chunk, None]:
        """Each prompt's `token_ids` in turn. The last chunk of each has its `finish_reason` and `usage`."""
        earlier = iter(past.said)
        async for prompt in inputs:
            assert isinstance(prompt, ArPrompt)
            if continuation.has_ended(said := _first_answer(earlier)):
                continue
            tokenized, sampling = await self.prepare(prompt, params.get("sampling", {}))
            answer = continuation.answer(self, tokenized, continuation.seeded(sampling), said)
            async with contextlib.aclosing(continuation.after(len(said), answer)) as steps:
                async for step in steps:
                    yield step


def _first_answer(chunks: Iterator[Chunk]) -> list[Chunk]:
    said: list[Chunk] = []
    while not continuation.has_ended(said) and (chunk := next(chunks, None)):
        said.append(chunk)
    return said
