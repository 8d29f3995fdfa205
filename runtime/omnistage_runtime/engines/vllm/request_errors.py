"""Converts vLLM's errors to errors for the client, each with the field that caused it."""

import contextlib
from collections.abc import Iterator

from vllm import SamplingParams
from vllm.exceptions import VLLMClientError, VLLMValidationError

from omnistage_runtime.errors import RequestError

CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
"""OpenAI's error code for a prompt that is too long. A chat client then drops its oldest turns."""

# The parameters that vLLM's renderer names when a prompt has too many characters or tokens.
_PROMPT_LENGTH_PARAMETERS = ("input_text", "input_tokens")


@contextlib.contextmanager
def as_bad_request(param: str | None = None, *other_errors: type[Exception]) -> Iterator[None]:
    """Turn the block's validation errors into a 400. The block must only check or convert client input."""
    try:
        yield
    except (VLLMClientError, ValueError, *other_errors) as error:
        too_long = isinstance(error, VLLMValidationError) and error.parameter in _PROMPT_LENGTH_PARAMETERS
        code = CONTEXT_LENGTH_EXCEEDED if too_long else None
        raise RequestError(str(error), param=param, code=code) from error


def grammar_field(sampling: SamplingParams) -> str | None:
    """Return the request's field from which the structured-output grammar comes, if there is one."""
    grammar = sampling.structured_outputs
    if grammar is None:
        return None
    return "tools" if grammar.structural_tag else "response_format"


def aborted_by_vllm(sampling: SamplingParams) -> RequestError:
    """Return the error for a request that vLLM ended with the reason `error` or `abort`."""
    if param := grammar_field(sampling):
        message = (
            f"The schema in {param!r} does not compile, or the other fields leave no token that fits it."
        )
        return RequestError(message, param=param)
    return RequestError(
        "vLLM aborted the request; the stage's log has the details.", 500, code="stage_failed"
    )
