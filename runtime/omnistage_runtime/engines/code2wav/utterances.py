"""The buffered frames of one utterance. Context never crosses from one utterance to the next."""

import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import Mark


class InputOffset(NamedTuple):
    """A position in a stream's input: `skip` utterances after the chunk that has the mark `after`."""

    after: Mark | None = None
    skip: int = 0


@dataclass(eq=False)
class Utterance:
    """A run of frames that is decoded as one signal, and how far it has been decoded."""

    codes: NDArray[Any]
    """The buffered frames. The utterance's first `dropped` frames are not among them."""
    ended: bool = False
    dropped: int = 0
    """The number of frames that have been removed from the start of `codes`."""
    decoded: int = 0
    """The number of frames that have been decoded."""
    seed: int = field(default_factory=lambda: random.getrandbits(32))
    offset: InputOffset = field(default_factory=InputOffset)
    """Where this utterance starts in the stream's input."""
    next_offset: InputOffset = field(default_factory=InputOffset)
    """Where the next utterance starts, once this one has ended."""
    fingerprint: complex = 0
    """A weighted sum of the decoded codes. Unlike a checksum, it tolerates small rounding differences."""

    @property
    def frames(self) -> int:
        """The number of frames received so far."""
        return self.dropped + len(self.codes)

    @property
    def is_fully_decoded(self) -> bool:
        return self.ended and self.decoded == self.frames

    def advance(self, count: int) -> None:
        """Count the next `count` frames as decoded."""
        codes = self.codes[self.decoded - self.dropped :][:count]
        times = np.arange(self.decoded, self.decoded + count)
        columns = np.arange(codes.shape[1])
        # A matrix product would wake the threads of NumPy's BLAS, and einsum does not.
        self.fingerprint += complex(np.einsum("tc,c,t", codes, np.exp(1j * columns), np.exp(0.7j * times)))
        self.decoded += count

    def extend(self, codes: NDArray[Any], history: int) -> None:
        """Append frames, and drop all but the last `history` of the decoded frames."""
        unneeded = max(0, self.decoded - history - self.dropped)
        self.codes = np.concatenate([self.codes[unneeded:], codes])
        self.dropped += unneeded
