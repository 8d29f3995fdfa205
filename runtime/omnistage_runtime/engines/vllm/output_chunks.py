"""vLLM's outputs as chunks."""

from collections.abc import Sequence
from typing import Any

from vllm import RequestOutput

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk

# What OpenAI gives for a token that cannot occur, as JSON has no infinity.
_LEAST_LOGPROB = -9999.0


def as_chunk(output: RequestOutput, prompt_tokens: int, completion_tokens: int) -> Chunk:
    step = output.outputs[0]
    meta: Json = {"token_ids": list(step.token_ids)}
    if step.logprobs:
        # OpenAI does not list the token that ends an answer, which is not in its text either.
        ended = step.finish_reason == "stop" and not isinstance(step.stop_reason, str)
        meta["logprobs"] = logprobs(step.token_ids, step.logprobs)[: -1 if ended else None]
    if output.finished:
        meta |= {"finish_reason": step.finish_reason, "usage": usage(prompt_tokens, completion_tokens)}
    return Chunk(step.text, meta=meta)


def logprobs(tokens: Sequence[int], positions: Sequence[Any]) -> list[Json]:
    """Each token with its rivals, the likeliest first. vLLM's server puts the chosen one first instead."""
    return [
        _scored(rivals[token])
        | {"top_logprobs": [_scored(each) for each in sorted(rivals.values(), key=lambda each: each.rank)]}
        for token, rivals in zip(tokens, positions, strict=True)
    ]


def _scored(token: Any) -> Json:
    return {"token": token.decoded_token or "", "logprob": max(_LEAST_LOGPROB, token.logprob)}


def usage(prompt_tokens: int, completion_tokens: int) -> dict[str, int]:
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
