"""A conversation in, the answer's text out, token by token.

With `omni_kv_config`, two stages of this engine share that work; see `kv`.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_api import Json, kv
from omnistage_runtime import prompts, warmup
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import vllm_base
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.kv import depot, receiver, sender
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import transcripts


class ChatEngine(vllm_base.VllmEngine):
    _sender: sender.Sender | None = None
    _receiver: receiver.Receiver | None = None

    def __init__(self, context: Context) -> None:
        config = kv.config(context.settings.engine_args)
        self._depot = depot.Depot(context) if config.transfers else None
        super().__init__(context)
        if self._depot:
            self._depot.survey(self)
            if config.need_send_cache:
                self._sender = sender.Sender(self, self._depot)
            else:
                self._receiver = receiver.Receiver(self, self._depot)

    def arguments(self) -> Json:
        return super().arguments() | (self._depot.arguments() if self._depot else {})

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        return {"messages": [{"role": "user", "content": ["Hello."]}], "sampling": {"max_tokens": 2}}, []

    def admit(self, params: Json) -> None:
        super().admit(params)
        wanted, context = params["sampling"].get("max_tokens", 1), self.llm.model_config.max_model_len
        if wanted >= context:
            message = f"The prompt and {wanted} more tokens do not fit in the model's context of {context}."
            raise RequestError(message, param="max_tokens")

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        asked, real = params["sampling"], not warmup.is_running()
        if self._receiver and real:
            outputs = self._receiver.generate(asked, inputs)
        elif self._sender and real:
            outputs = self._sender.generate(await self._prompt(params, inputs), asked)
        else:
            outputs = self.answer(*await self.prepare(await self._prompt(params, inputs), asked))
        async with contextlib.aclosing(outputs):
            async for chunk in outputs:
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
