"""vLLM's errors as the client's, each with the field that caused it."""

import contextlib
from collections.abc import Iterator

from vllm import SamplingParams
from vllm.exceptions import VLLMClientError, VLLMValidationError

from omnistage_runtime.errors import RequestError

CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
"""OpenAI's error code for a prompt that is too long. A chat client drops its oldest turns on it."""

# The parameters that vLLM's renderer names when a prompt has too many characters or tokens.
_PROMPT_LENGTH_PARAMETERS = ("input_text", "input_tokens")


@contextlib.contextmanager
def as_bad_request(param: str | None = None, *also: type[Exception]) -> Iterator[None]:
    """Around calls that only check or convert what the client sent."""
    try:
        yield
    except (VLLMClientError, ValueError, *also) as error:
        too_long = isinstance(error, VLLMValidationError) and error.parameter in _PROMPT_LENGTH_PARAMETERS
        code = CONTEXT_LENGTH_EXCEEDED if too_long else None
        raise RequestError(str(error), param=param, code=code) from error


def grammar_field(sampling: SamplingParams) -> str | None:
    grammar = sampling.structured_outputs
    return None if grammar is None else "tools" if grammar.structural_tag else "response_format"


def given_up(sampling: SamplingParams) -> RequestError:
    if param := grammar_field(sampling):
        message = (
            f"The schema in {param!r} does not compile, or the other fields leave no token that fits it."
        )
        return RequestError(message, param=param)
    return RequestError(
        "vLLM gave the request up; the stage's log has the details.", 500, code="stage_failed"
    )
