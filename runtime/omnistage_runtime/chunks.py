"""Chunks, which are the input and the output of engines, and which connectors carry."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from omnistage_api import Json

Tensors: TypeAlias = dict[str, NDArray[Any]]

# The sample rate of the audio that the gateway sends to a stage.
INPUT_SAMPLE_RATE = 16_000


class Mark(msgspec.Struct, array_like=True, frozen=True):
    """A position in a stream, from which its engine can resume. See `resuming`."""

    state: Json | None
    """All that the engine needs in order to resume, in a few bytes. It is None only at a stream's start."""
    after: "Mark | None" = None
    """The `mark` of the last input chunk that the engine will not need again."""
    chunks: int = 0
    """How many chunks without a mark have followed this position. The stream's reader counts them."""
    digest: int = 0
    """The checksum of the chunks that `chunks` counts."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """One piece of a request's stream.

    A sender may give torch tensors, on any device. The receiver gets them as read-only NumPy arrays, which
    `tensors.to_torch` converts back.
    """

    text: str = ""
    tensors: Tensors = field(default_factory=dict)
    meta: Json = field(default_factory=dict)
    source: int | None = field(default=None, compare=False)
    """In a received chunk, the stage that sent it, or -1 for the gateway."""
    mark: Mark | None = field(default=None, compare=False, kw_only=True)
    """The position just after this chunk, for an engine that resumes by seeking."""


def audio(samples: NDArray[Any], sample_rate: int) -> Chunk:
    """Return a chunk of mono audio, given as float32 samples from -1 to 1."""
    return Chunk(tensors={"audio": np.asarray(samples, np.float32)}, meta={"sample_rate": sample_rate})
