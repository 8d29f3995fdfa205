"""Asks a language model to turn a short request for an image or a video into a full description."""

from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.processors import contract
from omnistage_runtime.prompts import ArPrompt

_INSTRUCTIONS = (
    "You write prompts for an image model. Rewrite the user's request as one paragraph of at most 120 words "
    "that describes the subject, the setting, the light and the style. Keep everything that was asked for, "
    "and keep quoted text exactly. Answer with the paragraph alone."
)


@contract.repeatable
@contract.prompt
async def prompt(context: contract.Context, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[ArPrompt, None]:
    """Yield the chat prompt. It uses the request's seed, so that the same seed gives the same picture."""
    messages = [
        {"role": "system", "content": context.own.config.get("instructions") or _INSTRUCTIONS},
        {"role": "user", "content": context.params["prompt"]},
    ]
    yield ArPrompt(messages=messages, sampling={"seed": context.params["seed"]})
