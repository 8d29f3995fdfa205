"""Goes on with an answer that another replica began, as if this one had made all of it.

The tokens so far join the prompt. vLLM would then miss a stop string or a character that spans the seam, so
the text is made here, by a detokenizer of vLLM's that has seen the answer from its start.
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

# These tell an answer's tokens from its prompt's, and vLLM takes none of the former as given.
_RETRACED = (
    *("presence_penalty", "frequency_penalty", "structured_outputs"),
    *("bad_words", "thinking_token_budget", "repetition_detection"),
)


def seeded(sampling: SamplingParams) -> SamplingParams:
    """An answer that would have to be made again in order to go on gets a seed, so that it can be."""
    if sampling.seed is None and sampling.temperature and _is_retraced(sampling):
        sampling.seed = resuming.seed()
    return sampling


def answer(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, said: list[Chunk], **options: Any
) -> AsyncGenerator[Chunk, None]:
    """The whole answer: first a chunk for each that was `said`, for a parser to see, and then the rest."""
    if not said:
        return engine.stream_chunks(prompt, sampling, **options)
    return _continued(engine, prompt, sampling, said, options)


async def _continued(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, said: list[Chunk], options: Json
) -> AsyncGenerator[Chunk, None]:
    if has_ended(said):
        return
    given, tokens = prompt["prompt_token_ids"], list[int]()
    request = types.SimpleNamespace(
        request_id="", sampling_params=sampling, prompt_token_ids=given, prompt_embeds=None
    )
    text = IncrementalDetokenizer.from_new_request(engine.tokenizer if sampling.detokenize else None, request)
    for chunk in said:
        tokens += chunk.meta["token_ids"]
        text.update(chunk.meta["token_ids"], stop_terminated=False)
        yield Chunk(text.get_next_output_text(False, delta=True), meta={"token_ids": chunk.meta["token_ids"]})
    async with contextlib.aclosing(_rest(engine, prompt, sampling, tokens, options)) as outputs:
        async for output in outputs:
            step = output.outputs[0]
            if stop := text.update(list(step.token_ids), step.finish_reason == "stop"):
                output.finished, step.finish_reason, step.stop_reason = True, "stop", stop
            step.text = text.get_next_output_text(output.finished, delta=True)
            yield output_chunks.as_chunk(output, len(given), text.num_output_tokens())
            if stop:
                return


def after(count: int, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
    return _after(count, chunks) if count else chunks


async def _after(count: int, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            if (count := count - 1) < 0:
                yield chunk


def has_ended(said: list[Chunk]) -> bool:
    return bool(said) and "finish_reason" in said[-1].meta


def _is_retraced(sampling: SamplingParams) -> bool:
    return any(getattr(sampling, name) for name in _RETRACED)


def _rest(
    engine: base.VllmEngine, prompt: Json, sampling: SamplingParams, tokens: list[int], options: Json
) -> AsyncGenerator[Any, None]:
    rest = sampling.clone()
    rest.stop, rest.output_text_buffer_length = [], 0
    if _is_retraced(sampling):
        return _retraced(engine.run(prompt, rest, **options), tokens, engine.context.stage.model_stage)
    rest.max_tokens = rest.max_tokens and rest.max_tokens - len(tokens)
    rest.min_tokens = max(rest.min_tokens - len(tokens), 0)
    return engine.run(prompt | {"prompt_token_ids": [*prompt["prompt_token_ids"], *tokens]}, rest, **options)


async def _retraced(
    outputs: AsyncGenerator[Any, None], tokens: list[int], stage: str
) -> AsyncGenerator[Any, None]:
    """The outputs after `tokens`, with which they must begin."""
    done = 0
    async with contextlib.aclosing(outputs):
        async for output in outputs:
            step = output.outputs[0]
            old = tokens[done : done + len(step.token_ids)]
            done += len(old)
            if list(step.token_ids[: len(old)]) != old or (output.finished and done < len(tokens)):
                raise resuming.MismatchError(stage)
            step.token_ids = step.token_ids[len(old) :]
            step.logprobs = step.logprobs and step.logprobs[len(old) :]
            if step.token_ids or output.finished:
                yield output
