"""The interface between the streaming decoder and a codec."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The format of a codec's frames, and its default chunk sizes."""

    sample_rate: int
    frame_samples: int
    """The number of audio samples that one frame decodes to."""
    frame_codes: int
    """The number of codes in one frame."""
    codebook_size: int | None = None
    """Codes are integers below this size. None means that codes are floating-point numbers."""
    context: tuple[int, int]
    """How many frames before and after a frame can change its audio."""
    first_chunk_frames: int
    chunk_frames: int
    accelerated: bool = False
    """Whether the codec runs on an accelerator.

    If so, requests are batched by default, and forward passes have fixed shapes.
    """

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate


class Excerpt(NamedTuple):
    """One row of a forward pass: consecutive frames of one utterance."""

    codes: NDArray[Any]
    """`[frames, frame_codes]`, as int64 or float32. It never contains padding."""
    start: int
    """The index of the first frame in the utterance."""
    seed: int
    """A random number for each utterance. A codec that adds noise derives it from `seed` and `start`."""


class Shape(NamedTuple):
    """The size of a forward pass."""

    rows: int
    frames: int


class Codec(abc.ABC):
    """A model that decodes frames into audio, and keeps no state between calls."""

    layout: Layout

    @abc.abstractmethod
    def decode(self, batch: Sequence[Excerpt]) -> NDArray[Any]:
        """Decode excerpts of equal length in one pass. Return `[len(batch), frames * frame_samples]`."""

    def prepare(self, shapes: Sequence[Shape]) -> None:  # noqa: B027
        """Prepare for the fixed shapes, for example by capturing graphs. It is called once, at startup."""
