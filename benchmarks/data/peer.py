"""One contender's turn: a leader times its trips to a follower, which is another process."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

HOST = "127.0.0.1"

_WARM_UP = 0.2, 2
_TIMED = 0.5, 3


@dataclass
class Peer:
    payload: NDArray[np.float32]
    echoes: bool
    """Whether the follower sends the payload back, or only says that it has it."""
    leads: bool
    pipe: Connection
    """To the other process."""
    seconds: list[float] = field(default_factory=list)
    _checked: bool = False

    def trips(self) -> Iterator[int]:
        """Times each pass of a loop over it. Each phase lasts for some seconds, and some passes at least."""
        number = 0
        for seconds, passes in _WARM_UP, _TIMED:
            self.seconds.clear()
            end = time.perf_counter() + seconds
            while len(self.seconds) < passes or time.perf_counter() < end:
                started = time.perf_counter()
                yield (number := number + 1)
                self.seconds.append(time.perf_counter() - started)

    def check(self, received: Any) -> None:
        """Compares the first arrival, which is in the warm-up."""
        if not self._checked and not np.array_equal(received, self.payload):
            raise AssertionError("the payload arrived changed")
        self._checked = True
