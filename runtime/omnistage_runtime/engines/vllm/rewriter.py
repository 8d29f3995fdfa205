"""The vLLM engine that rewrites the prompt of an image or a video before the diffusion stages read it."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.vllm import base
from omnistage_runtime.errors import RequestError, StartError
from omnistage_runtime.prompts import ArPrompt

_INSTRUCTIONS = "instructions"


class RewriterEngine(base.VllmEngine):
    """The engine of a vLLM stage whose input type is `prompt`."""

    task_defaults = {"max_tokens": 256}
    own_arguments = frozenset({_INSTRUCTIONS})

    def __init__(self, context: Context) -> None:
        instructions = context.settings.engine_args.get(_INSTRUCTIONS, "")
        if not isinstance(instructions, str):
            raise StartError(f"The engine argument {_INSTRUCTIONS} must be text.")
        super().__init__(context)
        self.model_config = self.model_config | {_INSTRUCTIONS: instructions}

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {}, [ArPrompt(messages=[{"role": "user", "content": "A cat."}], sampling={"max_tokens": 2})]

    def admit(self, params: Json) -> None:
        """Accept every request. Its settings are for the diffusion model, and not for this one."""

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        async for prompt in inputs:
            assert isinstance(prompt, ArPrompt)
            try:
                prepared = await self.prepare(prompt, {})
            except RequestError as error:
                raise RequestError(error.message, error.status, param="prompt") from error
            async with contextlib.aclosing(self.stream_chunks(*prepared)) as chunks:
                async for chunk in chunks:
                    yield chunk
