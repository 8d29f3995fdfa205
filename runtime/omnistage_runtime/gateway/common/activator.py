"""Holds requests whose stage or cell has no replica, and tells the autoscaler what they wait for."""

import asyncio
import collections
import contextlib
from collections.abc import Callable, Collection

BRIEF_WAIT_SECONDS = 3
"""How long a request waits for a link that is being made, or for news that is on its way."""

# A client that was turned away is expected back within this time.
_WANTED_SECONDS = 60


class Activator:
    def __init__(self, seconds: float | None = None) -> None:
        self.wake_seconds = seconds
        """How long a request is held. It is None for a pipeline that never sleeps."""
        self._changed = asyncio.Event()
        self._waiting: collections.Counter[int] = collections.Counter()
        self._last_wanted: dict[int, float] = {}

    def notify_change(self) -> None:
        """Have each waiting request look again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_briefly(self, condition: Callable[[], object]) -> None:
        await self._until(condition, BRIEF_WAIT_SECONDS)

    async def wait_for_wake(self, stage_ids: Collection[int], up: Callable[[], object]) -> None:
        """Returns also when the time is over, so the caller has to look."""
        if self.wake_seconds is None or up():
            return
        self._waiting.update(stage_ids)
        try:
            await self._until(up, self.wake_seconds)
        finally:
            self._waiting.subtract(stage_ids)
            if not up():
                self._last_wanted |= dict.fromkeys(stage_ids, asyncio.get_running_loop().time())

    def wanted(self, missing: Collection[int]) -> list[int]:
        """Those of the missing stages that a request waits for, or lately did without."""
        since = asyncio.get_running_loop().time() - _WANTED_SECONDS
        return [each for each in missing if self._waiting[each] or self._last_wanted.get(each, since) > since]

    async def _until(self, condition: Callable[[], object], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
