"""Frames that sound as one, and windows on them. Context never crosses from one utterance to the next."""

import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.engines.code2wav.codec import Excerpt


@dataclass(eq=False)
class Utterance:
    codes: NDArray[Any]
    """The frames on hand. The first `dropped` of the utterance are no longer among them."""
    ended: bool = False
    dropped: int = 0
    decoded: int = 0
    seed: int = field(default_factory=lambda: random.getrandbits(32))

    @property
    def frames(self) -> int:
        return self.dropped + len(self.codes)

    def extend(self, codes: NDArray[Any], history: int) -> None:
        """Add frames, and keep only `history` of those that have been decoded."""
        spent = max(0, self.decoded - history - self.dropped)
        self.codes = np.concatenate([self.codes[spent:], codes])
        self.dropped += spent


class Window(NamedTuple):
    utterance: Utterance
    keep: range
    """The frames whose sound is wanted."""
    read: range
    """The frames to decode for that."""

    def fits(self, frames: int) -> bool:
        return len(self.read) <= frames <= len(self.utterance.codes)

    def widen(self, frames: int) -> "Window":
        """Read more of the utterance, to the left where it can. More context changes no sample."""
        start = max(self.utterance.dropped, self.read.stop - frames)
        return self._replace(read=range(start, start + frames))

    def excerpt(self) -> Excerpt:
        start = self.read.start - self.utterance.dropped
        codes = self.utterance.codes[start : start + len(self.read)]
        return Excerpt(codes, self.read.start, self.utterance.seed)

    def trim(self, sound: NDArray[Any]) -> NDArray[Any]:
        """The wanted part of the excerpt's sound."""
        start = self.keep.start - self.read.start
        return sound.reshape(len(self.read), -1)[start : start + len(self.keep)].flatten()
