"""Resumes a completion that another replica began, as if this replica had generated all of it.

The tokens generated so far are appended to the prompt. vLLM would then miss a stop string or a character that
spans the point of resumption. So this module detokenizes the output itself, with a vLLM detokenizer that is
given the completion from its start.
"""

import contextlib
import types
from collections.abc import AsyncGenerator
from typing import Any

from vllm import SamplingParams
from vllm.v1.engine.detokenizer import IncrementalDetokenizer

from omnistage_api import Json
from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm import base, output_chunks

# These sampling parameters treat generated tokens differently from prompt tokens, and vLLM cannot be given
# tokens as already generated. So a completion that uses one of them is replayed: it is generated again from
# its start, and compared with the emitted tokens.
_PARAMETERS_THAT_NEED_REPLAY = (
    *("presence_penalty", "frequency_penalty", "structured_outputs"),
    *("bad_words", "thinking_token_budget", "repetition_detection"),
)


def ensure_seed(sampling: SamplingParams) -> SamplingParams:
    """Set a seed in `sampling` if resuming would need a replay, which must sample the same tokens again.

    The argument is modified, and is also returned.
    """
    if sampling.seed is None and sampling.temperature and _needs_replay(sampling):
        sampling.seed = resuming.seed()
    return sampling


def generate(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, emitted: list[Chunk], **options: Any
) -> AsyncGenerator[Chunk, None]:
    """Return the whole completion, from its start.

    The `emitted` chunks of an earlier attempt are rebuilt first, one for one, because an output parser must
    see them too. The caller drops them with `skip`.
    """
    if not emitted:
        return engine.stream_chunks(prompt, sampling, **options)
    return _resume(engine, prompt, sampling, emitted, options)


def skip(count: int, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
    """Return the chunks without the first `count`."""
    return _skip(count, chunks) if count else chunks


def has_ended(emitted: list[Chunk]) -> bool:
    return bool(emitted) and "finish_reason" in emitted[-1].meta


def reduce_token_limits(sampling: SamplingParams, generated: int) -> None:
    """Lower `max_tokens` and `min_tokens` in `sampling` by the tokens that were generated elsewhere."""
    if sampling.max_tokens:
        sampling.max_tokens -= generated
    sampling.min_tokens = max(sampling.min_tokens - generated, 0)


async def _resume(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, emitted: list[Chunk], options: Json
) -> AsyncGenerator[Chunk, None]:
    if has_ended(emitted):
        return
    prompt_tokens = prompt["prompt_token_ids"]
    request = types.SimpleNamespace(
        request_id="", sampling_params=sampling, prompt_token_ids=prompt_tokens, prompt_embeds=None
    )
    tokenizer = engine.tokenizer if sampling.detokenize else None
    detokenizer = IncrementalDetokenizer.from_new_request(tokenizer, request)
    emitted_tokens: list[int] = []
    for chunk in emitted:
        token_ids = chunk.meta["token_ids"]
        emitted_tokens += token_ids
        detokenizer.update(token_ids, stop_terminated=False)
        yield Chunk(detokenizer.get_next_output_text(False, delta=True), meta={"token_ids": token_ids})
    async with contextlib.aclosing(_run_after(engine, prompt, sampling, emitted_tokens, options)) as outputs:
        async for output in outputs:
            delta = output.outputs[0]
            stop_string = detokenizer.update(list(delta.token_ids), delta.finish_reason == "stop")
            if stop_string:
                output.finished = True
                delta.finish_reason = "stop"
                delta.stop_reason = stop_string
            delta.text = detokenizer.get_next_output_text(output.finished, delta=True)
            yield output_chunks.as_chunk(output, len(prompt_tokens), detokenizer.num_output_tokens())
            if stop_string:
                return


async def _skip(count: int, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            if count:
                count -= 1
            else:
                yield chunk


def _needs_replay(sampling: SamplingParams) -> bool:
    return any(getattr(sampling, name) for name in _PARAMETERS_THAT_NEED_REPLAY)


def _run_after(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, tokens: list[int], options: Json
) -> AsyncGenerator[Any, None]:
    """Return vLLM's outputs after the completion's first `tokens`. The caller looks for stop strings."""
    sampling = sampling.clone()
    sampling.stop = []
    sampling.output_text_buffer_length = 0
    if _needs_replay(sampling):
        outputs = engine.run(prompt, sampling, **options)
        return _skip_replayed(outputs, tokens, engine.context.stage.model_stage)
    reduce_token_limits(sampling, len(tokens))
    extended_prompt = prompt | {"prompt_token_ids": [*prompt["prompt_token_ids"], *tokens]}
    return engine.run(extended_prompt, sampling, **options)


async def _skip_replayed(
    outputs: AsyncGenerator[Any, None], tokens: list[int], stage: str
) -> AsyncGenerator[Any, None]:
    """Check that the outputs begin with `tokens`, and yield what follows those."""
    replayed = 0
    async with contextlib.aclosing(outputs):
        async for output in outputs:
            delta = output.outputs[0]
            expected = tokens[replayed : replayed + len(delta.token_ids)]
            replayed += len(expected)
            has_ended_early = output.finished and replayed < len(tokens)
            if has_ended_early or list(delta.token_ids[: len(expected)]) != expected:
                raise resuming.MismatchError(stage)
            delta.token_ids = delta.token_ids[len(expected) :]
            if delta.logprobs:
                delta.logprobs = delta.logprobs[len(expected) :]
            if delta.token_ids or output.finished:
                yield output
