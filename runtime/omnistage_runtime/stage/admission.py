"""Whether one more request may join a stage's queue. It has no clock and no I/O.

A request's cost is the time for which it would fill the whole engine, so a queue moves up one place in
the time that one request costs.
"""

import collections
import math
import statistics
from collections.abc import Sequence

from omnistage_runtime.errors import BusyError

# Whatever the forecast says, and for engines that allow none: each request takes memory.
MAX_OPEN = 1024
# The longest queue until a request has finished, and so has shown what one costs.
COLD_QUEUE_LENGTH = 32

_FIRST_GUESS_SECONDS = 1.0
_RETRY_SECONDS = 5


class QueueAdmission:
    def __init__(self, stage: str, queue_seconds: float) -> None:
        self._stage, self._queue_seconds = stage, queue_seconds
        self._costs: collections.deque[float] = collections.deque(maxlen=64)

    def note_cost(self, seconds: float) -> None:
        self._costs.append(seconds)

    def check_room(self, others: int) -> None:
        if others >= MAX_OPEN:
            raise BusyError(f"The stage {self._stage} already has {others} requests.", _RETRY_SECONDS)

    def check_wait(self, ahead: int, concurrency: int, running: Sequence[float]) -> None:
        """`running` has what each request that is being worked on has cost so far."""
        place = ahead + 1 - concurrency
        if not self._costs and place > max(COLD_QUEUE_LENGTH, concurrency):
            message = f"The stage {self._stage} has only just started, and {place - 1} requests are waiting."
            raise BusyError(message, _RETRY_SECONDS)
        if (wait := place * self._cost(concurrency, running)) > self._queue_seconds:
            message = f"The stage {self._stage} has {ahead} requests, and one more would wait {wait:.0f} s."
            raise BusyError(message, math.ceil(wait - self._queue_seconds))

    def _cost(self, concurrency: int, running: Sequence[float]) -> float:
        """Requests under way can only raise it."""
        usual = statistics.fmean(self._costs or [_FIRST_GUESS_SECONDS / concurrency])
        return max(usual, statistics.fmean([*self._costs, *running] or [0]))
