"""Decides whether one more request may join a stage's queue. It has no clock and does no I/O.

A request's cost is the time for which it would occupy the whole engine. So the queue advances by one position
in the time that one request costs.
"""

import collections
import math
import statistics
from collections.abc import Sequence

from omnistage_runtime.errors import BusyError

# The most open requests, because each takes memory. This limit applies whatever the expected wait is, and
# also when there is no estimate.
MAX_OPEN = 1024
# The longest queue before any request has finished. Until then, the cost of a request is unknown.
COLD_QUEUE_LENGTH = 32

_FIRST_GUESS_SECONDS = 1.0
_RETRY_SECONDS = 5


class QueueAdmission:
    """Estimates a new request's wait from the costs of recent requests, and rejects it if too long."""

    def __init__(self, stage: str, queue_seconds: float) -> None:
        self._stage = stage
        self._queue_seconds = queue_seconds
        self._costs: collections.deque[float] = collections.deque(maxlen=64)

    def record_cost(self, seconds: float) -> None:
        self._costs.append(seconds)

    def check_count(self, open_requests: int) -> None:
        """Raise BusyError if the stage already has the maximum number of open requests."""
        if open_requests >= MAX_OPEN:
            raise BusyError(f"The stage {self._stage} already has {open_requests} requests.", _RETRY_SECONDS)

    def check_wait(self, ahead: int, concurrency: int, running_costs: Sequence[float]) -> None:
        """Raise BusyError if a request behind `ahead` others would wait for longer than `queue_seconds`.

        `running_costs` holds what each running request has cost so far.
        """
        position = ahead + 1 - concurrency
        if not self._costs and position > max(COLD_QUEUE_LENGTH, concurrency):
            message = (
                f"The stage {self._stage} has only just started, and {position - 1} requests are waiting."
            )
            raise BusyError(message, _RETRY_SECONDS)
        wait = position * self._expected_cost(concurrency, running_costs)
        if wait > self._queue_seconds:
            message = f"The stage {self._stage} has {ahead} requests, and one more would wait {wait:.0f} s."
            raise BusyError(message, math.ceil(wait - self._queue_seconds))

    def _expected_cost(self, concurrency: int, running_costs: Sequence[float]) -> float:
        """Return the mean cost of a request. Unfinished requests can raise the estimate, but not lower it."""
        usual = statistics.fmean(self._costs or [_FIRST_GUESS_SECONDS / concurrency])
        return max(usual, statistics.fmean([*self._costs, *running_costs] or [0]))
