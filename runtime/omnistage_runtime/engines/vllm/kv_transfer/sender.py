"""The prefill side of a KV cache transfer."""

import contextlib
from collections.abc import AsyncGenerator

import numpy as np
from vllm import SamplingParams

from omnistage_api import Json
from omnistage_runtime import prompts
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm import base, output_chunks
from omnistage_runtime.engines.vllm.kv_transfer.buffers import KvBuffer
from omnistage_runtime.engines.vllm.kv_transfer.endpoint import KvEndpoint, transfer_params

_CHUNK_BYTES = 4 << 20
# Enough tokens to hold the last character, and the word before it.
_TAIL_TOKENS = 8
# What a tokenizer decodes an incomplete UTF-8 sequence to.
_REPLACEMENT_CHARACTER = "\ufffd"


class KvSender:
    """Generates the start of the completion, if it is configured to, and then sends the cache."""

    def __init__(self, engine: base.VllmEngine, endpoint: KvEndpoint) -> None:
        self._engine = engine
        self._endpoint = endpoint
        self._criteria = endpoint.config.kv_transfer_criteria
        self._trigger_token = self._criteria.token_id if self._criteria else None
        """The token at which this stage stops generating and hands the request over, if there is one."""

    @property
    def only_prefills(self) -> bool:
        return self._criteria is not None and self._criteria.type == "prefill_finished"

    async def generate(self, ar_prompt: prompts.ArPrompt, requested: Json) -> AsyncGenerator[Chunk, None]:
        """Yield the chunks that the package's docstring lists."""
        prompt, sampling = await self._engine.prepare(ar_prompt, requested)
        tokens = list(prompt["prompt_token_ids"])
        prompt_length = len(tokens)
        yield Chunk(tensors={"prompt": np.array(tokens, np.int32)}, meta={"sampling": ar_prompt.sampling})
        if not self.only_prefills:
            max_tokens = (requested | ar_prompt.sampling).get("max_tokens")
            async with contextlib.aclosing(self._generate_own_part(prompt, sampling, max_tokens)) as chunks:
                async for chunk in chunks:
                    tokens += chunk.meta["token_ids"]
                    yield chunk
                    if "finish_reason" in chunk.meta:
                        return
        # The receiver must compute the last token in any case, to sample the next.
        with self._endpoint.allocate(len(tokens) - 1) as buffer:
            failure = await self._save_cache(tokens, buffer)
            offer = {"layout": self._endpoint.layout, "failure": failure}
            usage = output_chunks.usage(prompt_length, len(tokens) - prompt_length)
            yield Chunk(meta={"offer": offer, "usage": usage})
            if not failure:
                for piece in buffer.pieces(_CHUNK_BYTES):
                    yield Chunk(tensors={"kv": np.frombuffer(piece, np.uint8)})

    async def _save_cache(self, tokens: list[int], buffer: KvBuffer) -> str | None:
        """Fill the buffer with the cache of `tokens`. Return None, or the reason for a failure.

        This sends a second request to vLLM. Tokens that this stage has just generated hit the prefix cache.
        """
        if buffer.size > self._endpoint.pool.limit:
            return "too_large"
        await buffer.granted_or_closed.wait()
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        extra_args = transfer_params(buffer, len(tokens) - 1)
        sampling = SamplingParams(max_tokens=1, temperature=0, extra_args=extra_args)
        async with contextlib.aclosing(self._engine.run(prompt, sampling)) as outputs:
            async for _ in outputs:
                pass
        return None if buffer.is_full() else "not_saved"

    async def _generate_own_part(
        self, prompt: Json, sampling: SamplingParams, request_max_tokens: int | None
    ) -> AsyncGenerator[Chunk, None]:
        """Yield this stage's tokens. The last chunk has a `finish_reason` only if the completion ends."""
        tokens = list(prompt["prompt_token_ids"])
        prompt_length = len(tokens)
        sent = len(tokens)
        max_tokens = request_max_tokens or self._endpoint.layout["max_model_len"] - prompt_length
        sampling.max_tokens = min(sampling.max_tokens or max_tokens, max_tokens)
        # If the trigger is also one of the request's stop tokens, it ends the whole completion.
        trigger = None if self._trigger_token in sampling.stop_token_ids else self._trigger_token
        if trigger is not None:
            sampling.stop_token_ids = [*sampling.stop_token_ids, trigger]
        async with contextlib.aclosing(self._engine.run(prompt, sampling)) as outputs:
            async for output in outputs:
                delta = output.outputs[0]
                tokens += delta.token_ids
                text = delta.text
                finish_reason = delta.finish_reason
                is_triggered = trigger is not None and delta.stop_reason == trigger
                if is_triggered:
                    text += self._last_token_text(tokens, sampling)
                if is_triggered or finish_reason == "length":
                    finish_reason = "length" if len(tokens) - prompt_length >= max_tokens else None
                end = len(tokens) if finish_reason else self._last_character_boundary(tokens, sent)
                meta: Json = {"token_ids": tokens[sent:end]}
                if finish_reason:
                    meta["finish_reason"] = finish_reason
                    meta["usage"] = output_chunks.usage(prompt_length, end - prompt_length)
                sent = end
                yield Chunk(text, meta=meta)

    def _last_character_boundary(self, tokens: list[int], minimum: int) -> int:
        """Return how many tokens end on a whole character. vLLM cannot continue from inside a character."""
        for end in range(len(tokens), minimum, -1):
            tail = self._engine.tokenizer.decode(tokens[max(end - _TAIL_TOKENS, 0) : end])
            if not tail.endswith(_REPLACEMENT_CHARACTER):
                return end
        return minimum

    def _last_token_text(self, tokens: list[int], sampling: SamplingParams) -> str:
        """Return the text of the trigger token.

        vLLM omits the text of a stop token, but this token is in the middle of the completion.
        """
        if sampling.include_stop_str_in_output:
            return ""
        tokenizer = self._engine.tokenizer
        before = tokenizer.decode(tokens[-_TAIL_TOKENS:-1], skip_special_tokens=sampling.skip_special_tokens)
        after = tokenizer.decode(tokens[-_TAIL_TOKENS:], skip_special_tokens=sampling.skip_special_tokens)
        return str(after.removeprefix(before.rstrip(_REPLACEMENT_CHARACTER)))
