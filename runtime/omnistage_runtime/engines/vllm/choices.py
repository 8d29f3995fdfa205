"""Several answers to one request, and answers that begin with their prompt.

Each choice is a request of its own to vLLM, whose own `n` refuses greedy sampling.
"""

import contextlib
import copy
from collections.abc import AsyncGenerator, Sequence

from vllm import RequestOutput, SamplingParams
from vllm.utils.async_utils import merge_async_iterators

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm import base, continuation, output_chunks

# Keeps the log-probabilities of a long prompt well within what one chunk may hold.
_ECHO_TOKENS = 1024


def samplings(first: SamplingParams, n: int) -> list[SamplingParams]:
    """With a seed, choice i is the answer that the seed plus i would give alone."""
    first = continuation.seeded(first)
    found = [first, *(copy.deepcopy(first) for _ in range(n - 1))]
    for index, each in enumerate(found):
        if each.seed is not None:
            each.seed = (each.seed + index) % base.SEEDS
    return found


def merged(choices: Sequence[AsyncGenerator[Chunk, None]], n: int) -> AsyncGenerator[Chunk, None]:
    """`choices` has `n` for each prompt in turn. A prompt's tokens count once, in its first choice."""
    return choices[0] if len(choices) == 1 else _merged(choices, n)


async def _merged(choices: Sequence[AsyncGenerator[Chunk, None]], n: int) -> AsyncGenerator[Chunk, None]:
    async with contextlib.aclosing(merge_async_iterators(*choices)) as chunks:
        async for index, chunk in chunks:
            chunk.meta["index"] = index
            if index % n and "usage" in chunk.meta:
                chunk.meta["usage"]["prompt_tokens"] = 0
            yield chunk


async def echoed(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, text: str | None, silent: bool
) -> AsyncGenerator[Chunk, None]:
    """The prompt's `text`, if it is wanted, and then the answer, unless that is to be `silent`."""
    given, made = len(prompt["prompt_token_ids"]), 0
    sampling.prompt_logprobs = None if text is None else sampling.logprobs
    sampling.skip_reading_prefix_cache = sampling.prompt_logprobs is not None
    async with contextlib.aclosing(engine.run(prompt, sampling)) as outputs:
        async for output in outputs:
            if text is not None:
                scored = _prompt_logprobs(engine, output)
                for start in range(0, len(scored) or 1, _ECHO_TOKENS):
                    yield Chunk(
                        "" if start else text, meta={"logprobs": scored[start : start + _ECHO_TOKENS]}
                    )
                text = None
            if not silent:
                made += len(output.outputs[0].token_ids)
                yield output_chunks.as_chunk(output, given, made)
    if silent:
        yield Chunk(meta={"finish_reason": "length", "usage": output_chunks.usage(given, 0)})


def _prompt_logprobs(engine: base.VllmEngine, output: RequestOutput) -> list[Json]:
    if not output.prompt_logprobs:
        return []
    first, *rest = output.prompt_token_ids
    unscored: Json = {"token": engine.tokenizer.decode([first]), "logprob": None, "top_logprobs": []}
    return [unscored, *output_chunks.logprobs(rest, output.prompt_logprobs[1:])]
