"""A conversation in, the answer's text out, token by token."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from vllm.renderers import ChatParams, TokenizeParams

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import vllm_base
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import transcripts

_TEMPLATE = ChatParams(chat_template_kwargs={"add_generation_prompt": True})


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
        asked = params["sampling"]
        prompt = await self._render(
            await transcripts.fill(params["messages"], inputs), asked.get("max_tokens")
        )
        generated = 0
        async with contextlib.aclosing(self.run(prompt, self.sampling(asked))) as outputs:
            async for output in outputs:
                step = output.outputs[0]
                generated += len(step.token_ids)
                if output.finished:
                    usage = {"prompt_tokens": len(prompt["prompt_token_ids"]), "completion_tokens": generated}
                    yield Chunk(step.text, meta={"finish_reason": step.finish_reason, "usage": usage})
                elif step.text:
                    yield Chunk(step.text)

    async def _render(self, messages: list[Json], max_tokens: int | None) -> Json:
        with vllm_base.as_bad_request("messages"):
            limits = TokenizeParams(
                max_total_tokens=self.llm.model_config.max_model_len,
                max_output_tokens=max_tokens or 1,
                add_special_tokens=False,
                max_total_tokens_param="max_model_len",
                max_output_tokens_param="max_tokens",
            )
            _, (prompt,) = await self.llm.renderer.render_chat_async([messages], _TEMPLATE, limits)
        return dict(prompt)
