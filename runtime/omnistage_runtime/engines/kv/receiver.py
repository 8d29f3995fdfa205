"""The second stage's side: pass on what the first has said, load its cache or do without, and finish."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from vllm import SamplingParams

from omnistage_api import Json
from omnistage_runtime import input_stages, prompts
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.kv import depot, metrics, parcels
from omnistage_runtime.engines.vllm import answers, base, continuing
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)

_SENDERS_FAILURES = {
    "too_large": "it is larger than the sender's max_waiting_bytes",
    "not_saved": "the sender's workers could not copy it",
}


class _UnusableError(Exception):
    """Its arguments are one of `metrics.REASONS`, and words for the log that fit any request."""


class Receiver:
    def __init__(self, engine: base.VllmEngine, own: depot.Depot) -> None:
        self._engine, self._depot, self._stage = engine, own, engine.context.stage.model_stage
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
        return head.tensors["prompt"].tolist(), continuing.seeded(sampling)

    async def _resume(
        self, asked: Json, inputs: AsyncIterator[Chunk], said: list[Chunk]
    ) -> AsyncGenerator[Chunk, None]:
        """The sender's cache ends with the prompt, so this stage computes its own."""
        tokens, sampling = await self._order(asked, inputs)
        async for _ in inputs:
            pass
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        async with contextlib.aclosing(continuing.answer(self._engine, prompt, sampling, said)) as chunks:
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
            yield Chunk(meta={"finish_reason": "length", "usage": answers.usage(given, made)})
            return
        sampling.max_tokens = sampling.max_tokens and sampling.max_tokens - made
        sampling.min_tokens = max(sampling.min_tokens - made, 0)
        input_stages.release()
        async with (
            self._receiving(chunk.meta["offer"], inputs, len(tokens) - 1) as parcel,
            contextlib.aclosing(self._finish(tokens, given, sampling, parcel)) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    @contextlib.asynccontextmanager
    async def _receiving(
        self, offer: Json, inputs: AsyncIterator[Chunk], tokens: int
    ) -> AsyncIterator[parcels.Parcel | None]:
        """The whole cache, or None. Either way it is read to its end, or the sender would wait for credit."""
        with self._depot.parcel(tokens) as parcel:
            reading = asyncio.create_task(_read(inputs, parcel))
            try:
                try:
                    self._check(offer, parcel)
                    await self._wait(reading, parcel)
                except _UnusableError as error:
                    self._depot.store.release(parcel)
                    self._recompute(*error.args)
                yield parcel if parcel.is_full() else None
                await reading
            finally:
                reading.cancel()
                await asyncio.wait([reading])

    def _check(self, offer: Json, parcel: parcels.Parcel) -> None:
        own, other = self._depot.layout, offer["layout"]
        if differing := [key for key in own | other if own.get(key) != other.get(key)]:
            told = (f"{key} is {other.get(key)} there and {own.get(key)} here" for key in differing)
            raise _UnusableError("mismatch", "; ".join(told))
        if failure := offer["failure"]:
            raise _UnusableError(failure, _SENDERS_FAILURES[failure])
        if parcel.size > self._depot.store.limit:
            raise _UnusableError("too_large", "it is larger than this stage's max_waiting_bytes")

    async def _wait(self, reading: asyncio.Task[None], parcel: parcels.Parcel) -> None:
        seconds = self._depot.config.recv_timeout
        await asyncio.wait([reading], timeout=seconds)
        if not reading.done():
            late = "it was still on its way" if parcel.settled.is_set() else "max_waiting_bytes left no room"
            raise _UnusableError("timeout", f"after the recv_timeout of {seconds:g} s, {late}")
        if not parcel.is_full():
            raise _UnusableError("broken", "it did not arrive whole")

    async def _finish(
        self, tokens: list[int], given: int, sampling: SamplingParams, parcel: parcels.Parcel | None
    ) -> AsyncGenerator[Chunk, None]:
        prompt, _ = await self._engine.prepare(prompts.ArPrompt(token_ids=tokens), {})
        if parcel:
            sampling.extra_args = (sampling.extra_args or {}) | depot.order(parcel, len(tokens) - 1)
        made = len(tokens) - given
        async with contextlib.aclosing(self._engine.run(prompt, sampling)) as outputs:
            async for output in outputs:
                if parcel:
                    self._depot.store.release(parcel)
                    self._count(output.num_cached_tokens >= len(tokens) - 1)
                    parcel = None
                made += len(output.outputs[0].token_ids)
                yield answers.as_chunk(output, given, made)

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


async def _read(inputs: AsyncIterator[Chunk], parcel: parcels.Parcel) -> None:
    await parcel.settled.wait()
    with contextlib.suppress(RequestError):
        async for piece in inputs:
            parcel.append(piece.tensors["kv"].data)
