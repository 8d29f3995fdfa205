"""One thread for a model that makes speech a sentence at a time, shared so that no listener runs dry.

If requests took turns, one that is being heard would wait behind the first sentences of a whole burst.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# A new request goes before those that have more sound in hand than this. Several sentences fit into it.
_LEAD_SECONDS = 4.0
# Time for the request that has had the thread to ask for it again, before it is given to another.
_HANDOVER_SECONDS = 0.001


class PlaybackDeadline:
    """One request's lead. Its sound is taken to play from the moment that there is any."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self.underrun_at: float | None = None

    @contextlib.contextmanager
    def sending(self, seconds: float) -> Iterator[None]:
        """Around handing on so much sound. While the next stage takes no more, it uses up no lead."""
        now = self._clock()
        lead = max(0, (self.underrun_at or now) - now) + seconds
        yield
        self.underrun_at = self._clock() + lead


class DeadlineExecutor:
    def __init__(self, thread: Executor) -> None:
        self._thread = thread
        self._queue: dict[asyncio.Future[None], PlaybackDeadline] = {}
        self._last: PlaybackDeadline | None = None
        self._taken = False

    async def run(self, pace: PlaybackDeadline, work: Callable[..., _Result], *given: Any) -> _Result:
        loop = asyncio.get_running_loop()
        self._queue[turn := loop.create_future()] = pace
        if not self._taken or (pace is self._last and self._next() is turn):
            self._hand_over()
        try:
            await turn
            return await loop.run_in_executor(self._thread, work, *given)
        finally:
            if self._queue.pop(turn, None) is None:
                self._last = pace
                self._timer = loop.call_later(_HANDOVER_SECONDS, self._hand_over)

    def _hand_over(self) -> None:
        if self._last:
            self._timer.cancel()
        turn = self._next()
        self._taken, self._last = turn is not None, None
        if turn:
            del self._queue[turn]
            turn.set_result(None)

    def _next(self) -> asyncio.Future[None] | None:
        """Of new requests, the one that has just had a step goes on, and then they go in order."""
        new = asyncio.get_running_loop().time() + _LEAD_SECONDS

        def urgency(turn: asyncio.Future[None]) -> tuple[float, bool]:
            pace = self._queue[turn]
            return new if pace.underrun_at is None else pace.underrun_at, pace is not self._last

        return min((turn for turn in self._queue if not turn.cancelled()), key=urgency, default=None)
