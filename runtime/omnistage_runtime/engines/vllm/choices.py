"""Several choices for one request (`n`), and completions that begin with their prompt (`echo`).

Each choice is a separate request to vLLM, because vLLM's own `n` rejects greedy sampling.
"""

import contextlib
import copy
from collections.abc import AsyncGenerator, Sequence

from vllm import RequestOutput, SamplingParams
from vllm.utils.async_utils import merge_async_iterators

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm import base, continuation, output_chunks

# This keeps the log-probabilities of a long prompt well within the size limit of a chunk.
_ECHO_TOKENS_PER_CHUNK = 1024


def sampling_for_each(sampling: SamplingParams, n: int) -> list[SamplingParams]:
    """Return the parameters of `n` choices. If there is a seed, choice i gets the seed plus i.

    The first item is `sampling` itself, which may be given a seed so that the request can be resumed.
    """
    first = continuation.ensure_seed(sampling)
    samplings = [first, *(copy.deepcopy(first) for _ in range(n - 1))]
    for index, choice in enumerate(samplings):
        if choice.seed is not None:
            choice.seed = (choice.seed + index) % base.SEED_MODULUS
    return samplings


def merge(streams: Sequence[AsyncGenerator[Chunk, None]], n: int) -> AsyncGenerator[Chunk, None]:
    """Interleave `n` streams for each prompt. A prompt's tokens are counted only in its first choice."""
    return streams[0] if len(streams) == 1 else _merge(streams, n)


async def _merge(streams: Sequence[AsyncGenerator[Chunk, None]], n: int) -> AsyncGenerator[Chunk, None]:
    async with contextlib.aclosing(merge_async_iterators(*streams)) as chunks:
        async for index, chunk in chunks:
            chunk.meta["index"] = index
            if index % n and "usage" in chunk.meta:
                chunk.meta["usage"]["prompt_tokens"] = 0
            yield chunk


async def generate_with_echo(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, echo_text: str | None, prompt_only: bool
) -> AsyncGenerator[Chunk, None]:
    """Yield `echo_text`, if any, with the prompt's log-probabilities, and then the completion.

    With `prompt_only`, the completion is dropped.
    """
    prompt_length = len(prompt["prompt_token_ids"])
    generated = 0
    sampling.prompt_logprobs = None if echo_text is None else sampling.logprobs
    sampling.skip_reading_prefix_cache = sampling.prompt_logprobs is not None
    async with contextlib.aclosing(engine.run(prompt, sampling)) as outputs:
        async for output in outputs:
            if echo_text is not None:
                logprobs = _prompt_logprobs(engine, output)
                for start in range(0, len(logprobs) or 1, _ECHO_TOKENS_PER_CHUNK):
                    text = "" if start else echo_text
                    yield Chunk(text, meta={"logprobs": logprobs[start : start + _ECHO_TOKENS_PER_CHUNK]})
                echo_text = None
            if not prompt_only:
                generated += len(output.outputs[0].token_ids)
                yield output_chunks.as_chunk(output, prompt_length, generated)
    if prompt_only:
        yield Chunk(meta={"finish_reason": "length", "usage": output_chunks.usage(prompt_length, 0)})


def _prompt_logprobs(engine: base.VllmEngine, output: RequestOutput) -> list[Json]:
    if not output.prompt_logprobs:
        return []
    first, *rest = output.prompt_token_ids
    unscored: Json = {"token": engine.tokenizer.decode([first]), "logprob": None, "top_logprobs": []}
    return [unscored, *output_chunks.logprobs(rest, output.prompt_logprobs[1:])]
