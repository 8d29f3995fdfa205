"""A conversation in, the answer's text out, token by token."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_api import Json
from omnistage_runtime import prompts, warmup
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import vllm_base
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import transcripts


class ChatEngine(vllm_base.VllmEngine):
    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {"messages": [{"role": "user", "content": ["Hello."]}], "sampling": {"max_tokens": 2}}, []

    def admit(self, params: Json) -> None:
        super().admit(params)
        wanted, context = params["sampling"].get("max_tokens", 1), self.llm.model_config.max_model_len
        if wanted >= context:
            message = f"The prompt and {wanted} more tokens do not fit in the model's context of {context}."
            raise RequestError(message, param="max_tokens")

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        prompt, sampling = await self.prepare(await self._prompt(params, inputs), params["sampling"])
        async with contextlib.aclosing(self.answer(prompt, sampling)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _prompt(self, params: Json, inputs: AsyncIterator[Chunk]) -> prompts.ArPrompt:
        builder = self.context.stage.custom_process_input_func
        if builder is None or warmup.is_running():
            return prompts.ArPrompt(messages=await transcripts.fill(params["messages"], inputs))
        match [prompt async for prompt in inputs]:
            case [prompts.ArPrompt() as prompt]:
                return prompt
            case built:
                kinds = ", ".join(type(each).__name__ for each in built[:3]) or "nothing"
                raise RequestError(f"A chat takes one ArPrompt, but {builder} gave {kinds}.", 500)
