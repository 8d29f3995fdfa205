"""One end of a timed transfer. The sender times its transfers to the receiver, which is another process."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HOST = "127.0.0.1"


class _Phase(NamedTuple):
    min_seconds: float
    min_transfers: int


_WARM_UP = _Phase(0.2, 2)
_MEASURED = _Phase(0.5, 3)


@dataclass
class Peer:
    """What one of the two processes is to do, and the durations that it has measured."""

    payload: NDArray[np.float32]
    echoes: bool
    """Whether the receiver sends the payload back, or only acknowledges it."""
    is_sender: bool
    pipe: Connection
    """A pipe to the other process."""
    seconds: list[float] = field(default_factory=list)
    _checked: bool = False

    def timed_transfers(self) -> Iterator[int]:
        """Yield a number for each transfer, and record in `seconds` how long the loop's body takes."""
        number = 0
        for phase in (_WARM_UP, _MEASURED):
            self.seconds.clear()
            end = time.perf_counter() + phase.min_seconds
            while len(self.seconds) < phase.min_transfers or time.perf_counter() < end:
                number += 1
                started = time.perf_counter()
                yield number
                self.seconds.append(time.perf_counter() - started)

    def check(self, received: Any) -> None:
        """Compare `received` with the payload. Only the first call does so, which is in the warm-up."""
        if not self._checked and not np.array_equal(received, self.payload):
            raise AssertionError("the payload arrived changed")
        self._checked = True
