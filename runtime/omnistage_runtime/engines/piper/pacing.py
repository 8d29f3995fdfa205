"""Shares the acoustic model's one thread between requests, earliest playback deadline first.

With round-robin scheduling, a stream that is playing would wait behind the first sentences of a whole burst.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# A new request is served before the requests whose clients have more than this much audio left to play. That
# is several sentences of audio.
_NEW_REQUEST_DEADLINE_SECONDS = 4.0
# How long the thread stays reserved after a call, so that the same request can submit its next call.
_RESERVATION_SECONDS = 0.001


class PlaybackDeadline:
    """When one request's client runs out of audio. The client is assumed to play from the first audio on."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self.underrun_at: float | None = None

    @contextlib.contextmanager
    def sending(self, seconds: float) -> Iterator[None]:
        """Extend the deadline by the `seconds` of audio that the `with` block sends.

        The deadline also moves back by the time for which backpressure blocks the sending.
        """
        now = self._clock()
        buffered_seconds = max(0, (self.underrun_at or now) - now) + seconds
        yield
        self.underrun_at = self._clock() + buffered_seconds


class DeadlineExecutor:
    """Runs calls on a thread one at a time, in the order of their requests' playback deadlines."""

    def __init__(self, thread: Executor) -> None:
        self._thread = thread
        self._queue: dict[asyncio.Future[None], PlaybackDeadline] = {}
        self._in_use = False
        self._reserved_for: PlaybackDeadline | None = None

    async def run(self, deadline: PlaybackDeadline, call: Callable[..., _Result], *arguments: Any) -> _Result:
        """Wait until this request is the most urgent, then run the call on the thread."""
        loop = asyncio.get_running_loop()
        granted = loop.create_future()
        self._queue[granted] = deadline
        if not self._in_use or (deadline is self._reserved_for and self._most_urgent() is granted):
            self._grant_next()
        try:
            await granted
            return await loop.run_in_executor(self._thread, call, *arguments)
        finally:
            had_thread = self._queue.pop(granted, None) is None
            if had_thread:
                self._reserved_for = deadline
                self._reservation_timer = loop.call_later(_RESERVATION_SECONDS, self._grant_next)

    def _grant_next(self) -> None:
        if self._reserved_for:
            self._reservation_timer.cancel()
        waiter = self._most_urgent()
        self._in_use = waiter is not None
        self._reserved_for = None
        if waiter:
            del self._queue[waiter]
            waiter.set_result(None)

    def _most_urgent(self) -> asyncio.Future[None] | None:
        """Return the waiter with the earliest deadline.

        Among new requests, the request that has just used the thread is first, and the others follow in order
        of arrival.
        """
        new_request_deadline = asyncio.get_running_loop().time() + _NEW_REQUEST_DEADLINE_SECONDS

        def priority(waiter: asyncio.Future[None]) -> tuple[float, bool]:
            deadline = self._queue[waiter]
            due_at = new_request_deadline if deadline.underrun_at is None else deadline.underrun_at
            return due_at, deadline is not self._reserved_for

        waiters = [waiter for waiter in self._queue if not waiter.cancelled()]
        return min(waiters, key=priority, default=None)
