"""What engines take and give, and what connectors carry."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from omnistage_api import Json

Tensors: TypeAlias = dict[str, NDArray[Any]]

# The sample rate at which the gateway hands sound to a stage.
HEARING_RATE = 16_000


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


def audio(samples: NDArray[Any], sample_rate: int) -> Chunk:
    """Mono sound, as float32 samples from -1 to 1."""
    return Chunk(tensors={"audio": np.asarray(samples, np.float32)}, meta={"sample_rate": sample_rate})
