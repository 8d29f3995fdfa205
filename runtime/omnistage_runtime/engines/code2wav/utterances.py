"""Frames that sound as one, and windows on them. Context never crosses from one utterance to the next."""

import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import Mark


class InputOffset(NamedTuple):
    """In a stream's input: after this chunk's mark, and so many more utterances."""

    after: Mark | None = None
    skip: int = 0


@dataclass(eq=False)
class Utterance:
    codes: NDArray[Any]
    """The frames on hand. The first `dropped` of the utterance are no longer among them."""
    ended: bool = False
    dropped: int = 0
    decoded: int = 0
    seed: int = field(default_factory=lambda: random.getrandbits(32))
    place: InputOffset = field(default_factory=InputOffset)
    next: InputOffset = field(default_factory=InputOffset)
    fingerprint: complex = 0
    """Of the decoded frames. Unlike a checksum, it changes little when they do."""

    @property
    def frames(self) -> int:
        return self.dropped + len(self.codes)

    def advance(self, count: int) -> None:
        """Take so many more frames as decoded."""
        codes = self.codes[self.decoded - self.dropped :][:count]
        times, columns = np.arange(self.decoded, self.decoded + count), np.arange(codes.shape[1])
        # Not a matrix product, which would wake the threads of NumPy's BLAS.
        self.fingerprint += complex(np.einsum("tc,c,t", codes, np.exp(1j * columns), np.exp(0.7j * times)))
        self.decoded += count

    def extend(self, codes: NDArray[Any], history: int) -> None:
        """Add frames, and keep only `history` of those that have been decoded."""
        spent = max(0, self.decoded - history - self.dropped)
        self.codes = np.concatenate([self.codes[spent:], codes])
        self.dropped += spent
