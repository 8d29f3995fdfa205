"""Converts vLLM's outputs to chunks."""

from collections.abc import Sequence
from typing import Any

from vllm import RequestOutput

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk

# What OpenAI gives for a token that cannot occur, as JSON has no infinity.
_MIN_LOGPROB = -9999.0


def as_chunk(output: RequestOutput, prompt_tokens: int, completion_tokens: int) -> Chunk:
    """Return one step's text and tokens. The last step's chunk also has `finish_reason` and `usage`."""
    delta = output.outputs[0]
    meta: Json = {"token_ids": list(delta.token_ids)}
    if delta.logprobs:
        # OpenAI does not list the token that ends a completion, which is not in its text either.
        has_stop_token = delta.finish_reason == "stop" and not isinstance(delta.stop_reason, str)
        meta["logprobs"] = logprobs(delta.token_ids, delta.logprobs)[: -1 if has_stop_token else None]
    if output.finished:
        meta |= {"finish_reason": delta.finish_reason, "usage": usage(prompt_tokens, completion_tokens)}
    return Chunk(delta.text, meta=meta)


def logprobs(tokens: Sequence[int], positions: Sequence[Any]) -> list[Json]:
    """Return each token with its `top_logprobs`, sorted by rank. vLLM would list the chosen token first."""
    entries = []
    for token, candidates in zip(tokens, positions, strict=True):
        ranked = sorted(candidates.values(), key=lambda candidate: candidate.rank)
        top_logprobs = [_scored(candidate) for candidate in ranked]
        entries.append(_scored(candidates[token]) | {"top_logprobs": top_logprobs})
    return entries


def _scored(token: Any) -> Json:
    return {"token": token.decoded_token or "", "logprob": max(_MIN_LOGPROB, token.logprob)}


def usage(prompt_tokens: int, completion_tokens: int) -> dict[str, int]:
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
