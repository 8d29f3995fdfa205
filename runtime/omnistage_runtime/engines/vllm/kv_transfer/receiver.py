"""The decode side of a KV cache transfer."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from vllm import SamplingParams

from omnistage_api import Json
from omnistage_runtime import input_stages, prompts
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm import base, continuation, output_chunks
from omnistage_runtime.engines.vllm.kv_transfer import metrics
from omnistage_runtime.engines.vllm.kv_transfer.buffers import KvBuffer
from omnistage_runtime.engines.vllm.kv_transfer.endpoint import KvEndpoint, transfer_params
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)

_SENDER_FAILURES = {
    "too_large": "it is larger than the sender's max_waiting_bytes",
    "not_saved": "the sender's workers could not copy it",
}


class _UnusableCacheError(Exception):
    """The sender's cache cannot be used, and must be recomputed.

    The arguments are one of `metrics.REASONS`, and an explanation that names no particular request.
    """


class KvReceiver:
    """Passes on what the sender has generated, loads its cache or recomputes it, and generates the rest."""

    def __init__(self, engine: base.VllmEngine, endpoint: KvEndpoint) -> None:
        self._engine = engine
        self._endpoint = endpoint
        self._stage = engine.context.stage.model_stage
        self._logged_explanations: set[str] = set()
        # Create each series at 0, so that Prometheus's `rate` sees its first increase.
        for reason in metrics.REASONS:
            metrics.RECOMPUTED.labels(self._stage, reason)

    def generate(
        self, requested: Json, inputs: AsyncIterator[Chunk], emitted: Sequence[Chunk] = ()
    ) -> AsyncGenerator[Chunk, None]:
        """Return the whole completion, including the chunks that an earlier attempt has `emitted`."""
        if emitted:
            return self._resume(requested, inputs, list(emitted))
        return self._start(requested, inputs)

    async def _read_prompt(
        self, requested: Json, inputs: AsyncIterator[Chunk]
    ) -> tuple[list[int], SamplingParams]:
        chunk = await _next_chunk(inputs)
        sampling = self._engine.sampling(requested | chunk.meta["sampling"])
        return chunk.tensors["prompt"].tolist(), continuation.ensure_seed(sampling)

    async def _resume(
        self, requested: Json, inputs: AsyncIterator[Chunk], emitted: list[Chunk]
    ) -> AsyncGenerator[Chunk, None]:
        """Continue after `emitted`. The sender's cache ends with the prompt, so it is not used."""
        tokens, sampling = await self._read_prompt(requested, inputs)
        async for _ in inputs:
            pass
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        completion = continuation.generate(self._engine, prompt, sampling, emitted)
        async with contextlib.aclosing(completion) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _start(self, requested: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        tokens, sampling = await self._read_prompt(requested, inputs)
        prompt_length = len(tokens)
        chunk = await _next_chunk(inputs)
        while "offer" not in chunk.meta:
            tokens += chunk.meta["token_ids"]
            yield Chunk(chunk.text, meta=chunk.meta)
            if "finish_reason" in chunk.meta:
                return
            chunk = await _next_chunk(inputs)
        generated = len(tokens) - prompt_length
        if sampling.max_tokens and generated >= sampling.max_tokens:
            usage = output_chunks.usage(prompt_length, generated)
            yield Chunk(meta={"finish_reason": "length", "usage": usage})
            return
        continuation.reduce_token_limits(sampling, generated)
        input_stages.release()
        async with (
            self._receive_cache(chunk.meta["offer"], inputs, len(tokens) - 1) as buffer,
            contextlib.aclosing(self._decode(tokens, prompt_length, sampling, buffer)) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    @contextlib.asynccontextmanager
    async def _receive_cache(
        self, offer: Json, inputs: AsyncIterator[Chunk], tokens: int
    ) -> AsyncIterator[KvBuffer | None]:
        """Provide the whole cache, or None if it cannot be used.

        In both cases the input is read to its end, or the sender would wait for flow-control credit.
        """
        with self._endpoint.allocate(tokens) as buffer:
            reading = asyncio.create_task(_read_into(buffer, inputs))
            try:
                try:
                    self._check_offer(offer, buffer)
                    await self._wait_for_cache(reading, buffer)
                except _UnusableCacheError as error:
                    self._endpoint.pool.release(buffer)
                    self._record_recompute(*error.args)
                yield buffer if buffer.is_full() else None
                await reading
            finally:
                reading.cancel()
                await asyncio.wait([reading])

    def _check_offer(self, offer: Json, buffer: KvBuffer) -> None:
        own = self._endpoint.layout
        other = offer["layout"]
        differences = [
            f"{key} is {other.get(key)} there and {own.get(key)} here"
            for key in own | other
            if own.get(key) != other.get(key)
        ]
        if differences:
            raise _UnusableCacheError("mismatch", "; ".join(differences))
        if failure := offer["failure"]:
            raise _UnusableCacheError(failure, _SENDER_FAILURES[failure])
        if buffer.size > self._endpoint.pool.limit:
            raise _UnusableCacheError("too_large", "it is larger than this stage's max_waiting_bytes")

    async def _wait_for_cache(self, reading: asyncio.Task[None], buffer: KvBuffer) -> None:
        seconds = self._endpoint.config.recv_timeout
        await asyncio.wait([reading], timeout=seconds)
        if not reading.done():
            if buffer.granted_or_closed.is_set():
                cause = "it was still on its way"
            else:
                cause = "other caches still filled max_waiting_bytes"
            raise _UnusableCacheError("timeout", f"after the recv_timeout of {seconds:g} s, {cause}")
        if not buffer.is_full():
            raise _UnusableCacheError("broken", "it did not arrive whole")

    async def _decode(
        self, tokens: list[int], prompt_length: int, sampling: SamplingParams, buffer: KvBuffer | None
    ) -> AsyncGenerator[Chunk, None]:
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        cached_tokens = len(tokens) - 1
        if buffer:
            sampling.extra_args = (sampling.extra_args or {}) | transfer_params(buffer, cached_tokens)
        generated = len(tokens) - prompt_length
        async with contextlib.aclosing(self._engine.run(prompt, sampling)) as outputs:
            async for output in outputs:
                if buffer:
                    # By the first output, the workers have copied the cache or have failed to.
                    self._endpoint.pool.release(buffer)
                    buffer = None
                    if output.num_cached_tokens >= cached_tokens:
                        metrics.LOADED.labels(self._stage).inc()
                    else:
                        self._record_recompute("not_loaded", "this stage's workers could not copy it")
                generated += len(output.outputs[0].token_ids)
                yield output_chunks.as_chunk(output, prompt_length, generated)

    def _record_recompute(self, reason: str, explanation: str) -> None:
        metrics.RECOMPUTED.labels(self._stage, reason).inc()
        if explanation not in self._logged_explanations:
            self._logged_explanations.add(explanation)
            logger.warning(
                "Recomputing a KV cache (%s): %s. Further such cases are only counted.", reason, explanation
            )


async def _next_chunk(inputs: AsyncIterator[Chunk]) -> Chunk:
    chunk = await anext(inputs, None)
    if chunk is None:
        raise RequestError("The upstream stage ended without transferring the request.", 500)
    return chunk


async def _read_into(buffer: KvBuffer, inputs: AsyncIterator[Chunk]) -> None:
    await buffer.granted_or_closed.wait()
    with contextlib.suppress(RequestError):
        async for chunk in inputs:
            buffer.append(chunk.tensors["kv"].data)
