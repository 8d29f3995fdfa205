"""The contract between the decoder and a codec: a model that turns frames into sound, and keeps no state."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Layout:
    sample_rate: int
    frame_samples: int
    frame_codes: int
    codebook_size: int | None = None
    """Codes are whole numbers below this. Without it, they are real numbers."""
    context: tuple[int, int]
    """How many frames before and after a frame can change its sound."""
    first_chunk_frames: int
    chunk_frames: int
    accelerated: bool = False
    """On an accelerator, requests are batched by default, and passes take fixed shapes."""

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate


class Excerpt(NamedTuple):
    codes: NDArray[Any]
    """[frames, frame_codes], as int64 or float32. All are the utterance's own: none is padding."""
    start: int
    """The place of the first of them in the utterance."""
    seed: int
    """Random for each utterance. A codec that adds noise takes it from the seed and the place."""


class Shape(NamedTuple):
    rows: int
    frames: int


class Codec(abc.ABC):
    layout: Layout

    @abc.abstractmethod
    def decode(self, batch: Sequence[Excerpt]) -> NDArray[Any]:
        """One forward pass over excerpts of one length. Gives [len(batch), frames * frame_samples]."""

    def prepare(self, shapes: Sequence[Shape]) -> None:  # noqa: B027
        """Called once, at the start, with the fixed shapes: the time to capture graphs."""
