"""The first stage's side: make its part of the answer, if it has one, and then give away the cache."""

import contextlib
from collections.abc import AsyncGenerator

import numpy as np
from vllm import SamplingParams

from omnistage_api import Json
from omnistage_runtime import prompts
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm import base, output_chunks
from omnistage_runtime.engines.vllm.kv_transfer import buffers, endpoint

_PIECE_BYTES = 4 << 20
# Enough tokens to hold the last character, and the word before it.
_CONTEXT = 8


class KvSender:
    def __init__(self, engine: base.VllmEngine, own: endpoint.KvEndpoint) -> None:
        self._engine, self._endpoint, self._criteria = engine, own, own.config.kv_transfer_criteria
        self._trigger = self._criteria.token_id if self._criteria else None

    @property
    def only_prefills(self) -> bool:
        return self._criteria is not None and self._criteria.type == "prefill_finished"

    async def generate(self, built: prompts.ArPrompt, asked: Json) -> AsyncGenerator[Chunk, None]:
        prompt, sampling = await self._engine.prepare(built, asked)
        tokens = list(prompt["prompt_token_ids"])
        given = len(tokens)
        yield Chunk(tensors={"prompt": np.array(tokens, np.int32)}, meta={"sampling": built.sampling})
        if not self.only_prefills:
            most = (asked | built.sampling).get("max_tokens")
            async with contextlib.aclosing(self._begin(prompt, sampling, most)) as chunks:
                async for chunk in chunks:
                    tokens += chunk.meta["token_ids"]
                    yield chunk
                    if "finish_reason" in chunk.meta:
                        return
        # The receiver must compute the last token in any case, to sample the next.
        with self._endpoint.allocate(len(tokens) - 1) as buffer:
            offer = {"layout": self._endpoint.layout, "failure": await self._save(tokens, buffer)}
            yield Chunk(meta={"offer": offer, "usage": output_chunks.usage(given, len(tokens) - given)})
            for piece in () if offer["failure"] else buffer.pieces(_PIECE_BYTES):
                yield Chunk(tensors={"kv": np.frombuffer(piece, np.uint8)})

    async def _save(self, tokens: list[int], buffer: buffers.KvBuffer) -> str | None:
        """Fill the parcel, or say why not. What this stage has just generated comes from its prefix cache."""
        if buffer.size > self._endpoint.pool.limit:
            return "too_large"
        await buffer.settled.wait()
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        sampling = SamplingParams(
            max_tokens=1, temperature=0, extra_args=endpoint.transfer_params(buffer, len(tokens) - 1)
        )
        async with contextlib.aclosing(self._engine.run(prompt, sampling)) as outputs:
            async for _ in outputs:
                pass
        return None if buffer.is_full() else "not_saved"

    async def _begin(
        self, prompt: Json, sampling: SamplingParams, most: int | None
    ) -> AsyncGenerator[Chunk, None]:
        """This stage's part. Its last chunk has a `finish_reason` only if that is the end of the answer."""
        tokens = list(prompt["prompt_token_ids"])
        given = sent = len(tokens)
        most = most or self._endpoint.layout["max_model_len"] - given
        sampling.max_tokens = min(sampling.max_tokens or most, most)
        trigger = None if self._trigger in sampling.stop_token_ids else self._trigger
        sampling.stop_token_ids = [*sampling.stop_token_ids, *([] if trigger is None else [trigger])]
        async with contextlib.aclosing(self._engine.run(prompt, sampling)) as outputs:
            async for output in outputs:
                step = output.outputs[0]
                tokens += step.token_ids
                text, ending = step.text, step.finish_reason
                if triggered := trigger is not None and step.stop_reason == trigger:
                    text += self._last_text(tokens, sampling)
                if triggered or ending == "length":
                    ending = "length" if len(tokens) - given >= most else None
                whole = len(tokens) if ending else self._whole(tokens, sent)
                meta: Json = {"token_ids": tokens[sent:whole]}
                if ending:
                    meta |= {"finish_reason": ending, "usage": output_chunks.usage(given, whole - given)}
                sent = whole
                yield Chunk(text, meta=meta)

    def _whole(self, tokens: list[int], least: int) -> int:
        """How many tokens end on a whole character. vLLM cannot take up a text in the middle of one."""
        ends = range(len(tokens), least, -1)
        return next((end for end in ends if not self._tail(tokens, end).endswith("\ufffd")), least)

    def _tail(self, tokens: list[int], end: int) -> str:
        return str(self._engine.tokenizer.decode(tokens[max(end - _CONTEXT, 0) : end]))

    def _last_text(self, tokens: list[int], sampling: SamplingParams) -> str:
        """vLLM leaves out the text of a token that stops it, but this one is in the middle of the answer."""
        if sampling.include_stop_str_in_output:
            return ""
        before, after = (
            self._engine.tokenizer.decode(each, skip_special_tokens=sampling.skip_special_tokens)
            for each in (tokens[-_CONTEXT:-1], tokens[-_CONTEXT:])
        )
        return str(after.removeprefix(before.rstrip("\ufffd")))
