"""Chunks that a prompt builder makes for its stage's engine. They stay in the stage's process."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk


@dataclass(frozen=True, slots=True)
class ArPrompt(Chunk):
    """The prompt of an `llm_ar` stage: `token_ids`, `messages` for its chat template, or plain `text`."""

    token_ids: Sequence[int] | None = None
    messages: list[Json] | None = None
    sampling: Json = field(default_factory=dict)
    """Parameters such as `stop_token_ids`. They override the request's, but not the topology's."""


@dataclass(frozen=True, slots=True)
class DiffusionPrompt(Chunk):
    """The prompt of a `diffusion` stage: `text`, with any conditioning in `tensors`."""

    negative_text: str | None = None
    settings: Json = field(default_factory=dict)
    """Settings such as `width`. They override the request's, but not the topology's."""
