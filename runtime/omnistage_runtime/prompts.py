"""Chunks that a prompt builder makes for its stage's engine. They never cross a link."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk


@dataclass(frozen=True, slots=True)
class ArPrompt(Chunk):
    """For an `llm_ar` stage: `token_ids`, or `messages` for its chat template, or else plain `text`."""

    token_ids: Sequence[int] | None = None
    messages: list[Json] | None = None
    sampling: Json = field(default_factory=dict)
    """What this prompt needs, such as `stop_token_ids`. It beats the request's, but not the topology's."""


@dataclass(frozen=True, slots=True)
class DiffusionPrompt(Chunk):
    """For a `diffusion` stage: `text`, with any conditioning in `tensors`."""

    negative_text: str | None = None
    settings: Json = field(default_factory=dict)
    """What this prompt needs, such as `width`. It beats the request's, but not the topology's."""
