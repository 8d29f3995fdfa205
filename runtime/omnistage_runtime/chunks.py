"""What engines take and give, and what connectors carry."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from omnistage_api import Json

Tensors: TypeAlias = dict[str, NDArray[Any]]

# The sample rate at which the gateway hands sound to a stage.
INPUT_SAMPLE_RATE = 16_000


class Mark(msgspec.Struct, array_like=True, frozen=True):
    """A place in a stream, from which its engine can take it up again; see `resuming`."""

    state: Json | None
    """All that the engine needs for that, in a few bytes. It is None only at a stream's start."""
    after: "Mark | None" = None
    """The `mark` of the last input chunk that it will not need again."""
    chunks: int = 0
    """A reader counts the chunks that have followed with no mark, and keeps their checksum."""
    digest: int = 0


@dataclass(frozen=True, slots=True)
class Chunk:
    """One piece of a request's stream.

    A sender may give torch tensors, on any device. They arrive as read-only arrays: see `tensors.to_torch`.
    """

    text: str = ""
    tensors: Tensors = field(default_factory=dict)
    meta: Json = field(default_factory=dict)
    source: int | None = field(default=None, compare=False)
    """In a received chunk, the stage that sent it, or -1 for the gateway."""
    mark: Mark | None = field(default=None, compare=False, kw_only=True)
    """The place just after this chunk, for an engine that resumes by seeking."""


def audio(samples: NDArray[Any], sample_rate: int) -> Chunk:
    """Mono sound, as float32 samples from -1 to 1."""
    return Chunk(tensors={"audio": np.asarray(samples, np.float32)}, meta={"sample_rate": sample_rate})
