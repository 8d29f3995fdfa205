"""An engine's utilization and queue length, integrated over time.

By default, a stage derives both from the states of its requests. An engine keeps its own meter if those
states do not show its load, for example because it reads input long before it works on that input.
"""

import time
from collections.abc import Callable

from prometheus_client import Histogram

from omnistage_runtime import warmup

QUEUE_WAIT = Histogram(
    "omnistage_stage_queue_wait_seconds",
    "The time that a request waited for the engine after its input had arrived.",
    ["stage"],
    buckets=(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)


class Meter:
    """Accumulates how long an engine is busy, and how long requests wait for it."""

    def __init__(self, stage: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._queue_wait = QUEUE_WAIT.labels(stage)
        self._clock = clock
        self._updated_at = clock()
        self._busy_seconds = 0.0
        self._queue_seconds = 0.0
        self.busy = 0.0
        self.waiting = 0
        self.chunks = 0
        """The number of audio chunks that had a playback deadline."""
        self.late_chunks = 0
        """The number of those chunks that the engine finished late, although their input was in time."""

    def set(self, busy: float, waiting: int) -> None:
        """Set the share of the engine's capacity that is in use, and the number of requests that wait."""
        self._busy_seconds = self.busy_seconds
        self._queue_seconds = self.queue_seconds
        self.busy = busy
        self.waiting = waiting
        self._updated_at = self._clock()

    def waited(self, seconds: float) -> None:
        """Record how long a request waited. Call it once for each request."""
        if not warmup.is_running():
            self._queue_wait.observe(seconds)

    def reset(self) -> None:
        """Set the accumulated times to zero."""
        self.set(self.busy, self.waiting)
        self._busy_seconds = 0.0
        self._queue_seconds = 0.0

    @property
    def busy_seconds(self) -> float:
        return self._busy_seconds + self.busy * (self._clock() - self._updated_at)

    @property
    def queue_seconds(self) -> float:
        return self._queue_seconds + self.waiting * (self._clock() - self._updated_at)
