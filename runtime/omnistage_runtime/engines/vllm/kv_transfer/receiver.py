"""The second stage's side: pass on what the first has said, load its cache or do without, and finish."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from vllm import SamplingParams

from omnistage_api import Json
from omnistage_runtime import input_stages, prompts
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm import base, continuation, output_chunks
from omnistage_runtime.engines.vllm.kv_transfer import buffers, endpoint, metrics
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)

_SENDERS_FAILURES = {
    "too_large": "it is larger than the sender's max_waiting_bytes",
    "not_saved": "the sender's workers could not copy it",
}


class _UnusableError(Exception):
    """Its arguments are one of `metrics.REASONS`, and words for the log that fit any request."""


class KvReceiver:
    def __init__(self, engine: base.VllmEngine, own: endpoint.KvEndpoint) -> None:
        self._engine, self._endpoint, self._stage = engine, own, engine.context.stage.model_stage
        self._explained: set[str] = set()
        # A series that starts at 0 has a rate from its first failure on.
        for reason in metrics.REASONS:
            metrics.RECOMPUTED.labels(self._stage, reason)

    def generate(
        self, asked: Json, inputs: AsyncIterator[Chunk], said: Sequence[Chunk] = ()
    ) -> AsyncGenerator[Chunk, None]:
        """The whole answer, beginning with a chunk for each that an earlier attempt has `said`."""
        return self._resume(asked, inputs, [*said]) if said else self._begin(asked, inputs)

    async def _order(self, asked: Json, inputs: AsyncIterator[Chunk]) -> tuple[list[int], SamplingParams]:
        head = await _next(inputs)
        sampling = self._engine.sampling(asked | head.meta["sampling"])
        return head.tensors["prompt"].tolist(), continuation.seeded(sampling)

    async def _resume(
        self, asked: Json, inputs: AsyncIterator[Chunk], said: list[Chunk]
    ) -> AsyncGenerator[Chunk, None]:
        """The sender's cache ends with the prompt, so this stage computes its own."""
        tokens, sampling = await self._order(asked, inputs)
        async for _ in inputs:
            pass
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        async with contextlib.aclosing(continuation.answer(self._engine, prompt, sampling, said)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _begin(self, asked: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        tokens, sampling = await self._order(asked, inputs)
        given = len(tokens)
        while "offer" not in (chunk := await _next(inputs)).meta:
            tokens += chunk.meta["token_ids"]
            yield Chunk(chunk.text, meta=chunk.meta)
            if "finish_reason" in chunk.meta:
                return
        made = len(tokens) - given
        if sampling.max_tokens and made >= sampling.max_tokens:
            yield Chunk(meta={"finish_reason": "length", "usage": output_chunks.usage(given, made)})
            return
        sampling.max_tokens = sampling.max_tokens and sampling.max_tokens - made
        sampling.min_tokens = max(sampling.min_tokens - made, 0)
        input_stages.release()
        async with (
            self._receiving(chunk.meta["offer"], inputs, len(tokens) - 1) as buffer,
            contextlib.aclosing(self._finish(tokens, given, sampling, buffer)) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    @contextlib.asynccontextmanager
    async def _receiving(
        self, offer: Json, inputs: AsyncIterator[Chunk], tokens: int
    ) -> AsyncIterator[buffers.KvBuffer | None]:
        """The whole cache, or None. Either way it is read to its end, or the sender would wait for credit."""
        with self._endpoint.allocate(tokens) as buffer:
            reading = asyncio.create_task(_read(inputs, buffer))
            try:
                try:
                    self._check(offer, buffer)
                    await self._wait(reading, buffer)
                except _UnusableError as error:
                    self._endpoint.pool.release(buffer)
                    self._recompute(*error.args)
                yield buffer if buffer.is_full() else None
                await reading
            finally:
                reading.cancel()
                await asyncio.wait([reading])

    def _check(self, offer: Json, buffer: buffers.KvBuffer) -> None:
        own, other = self._endpoint.layout, offer["layout"]
        if differing := [key for key in own | other if own.get(key) != other.get(key)]:
            told = (f"{key} is {other.get(key)} there and {own.get(key)} here" for key in differing)
            raise _UnusableError("mismatch", "; ".join(told))
        if failure := offer["failure"]:
            raise _UnusableError(failure, _SENDERS_FAILURES[failure])
        if buffer.size > self._endpoint.pool.limit:
            raise _UnusableError("too_large", "it is larger than this stage's max_waiting_bytes")

    async def _wait(self, reading: asyncio.Task[None], buffer: buffers.KvBuffer) -> None:
        seconds = self._endpoint.config.recv_timeout
        await asyncio.wait([reading], timeout=seconds)
        if not reading.done():
            late = "it was still on its way" if buffer.settled.is_set() else "max_waiting_bytes left no room"
            raise _UnusableError("timeout", f"after the recv_timeout of {seconds:g} s, {late}")
        if not buffer.is_full():
            raise _UnusableError("broken", "it did not arrive whole")

    async def _finish(
        self, tokens: list[int], given: int, sampling: SamplingParams, buffer: buffers.KvBuffer | None
    ) -> AsyncGenerator[Chunk, None]:
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        if buffer:
            sampling.extra_args = (sampling.extra_args or {}) | endpoint.transfer_params(
                buffer, len(tokens) - 1
            )
        made = len(tokens) - given
        async with contextlib.aclosing(self._engine.run(prompt, sampling)) as outputs:
            async for output in outputs:
                if buffer:
                    self._endpoint.pool.release(buffer)
                    self._count(output.num_cached_tokens >= len(tokens) - 1)
                    buffer = None
                made += len(output.outputs[0].token_ids)
                yield output_chunks.as_chunk(output, given, made)

    def _count(self, loaded: bool) -> None:
        if loaded:
            metrics.LOADED.labels(self._stage).inc()
        else:
            self._recompute("not_loaded", "this stage's workers could not copy it")

    def _recompute(self, reason: str, why: str) -> None:
        metrics.RECOMPUTED.labels(self._stage, reason).inc()
        if why not in self._explained:
            self._explained.add(why)
            logger.warning(
                "Recomputing a KV cache (%s): %s. Further such cases are only counted.", reason, why
            )


async def _next(inputs: AsyncIterator[Chunk]) -> Chunk:
    if (chunk := await anext(inputs, None)) is None:
        raise RequestError("The stage before ended without handing the request over.", 500)
    return chunk


async def _read(inputs: AsyncIterator[Chunk], buffer: buffers.KvBuffer) -> None:
    await buffer.settled.wait()
    with contextlib.suppress(RequestError):
        async for piece in inputs:
            buffer.append(piece.tensors["kv"].data)
