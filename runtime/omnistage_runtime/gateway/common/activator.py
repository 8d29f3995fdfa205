"""Scale from zero: makes requests wait for a replica, and tells the autoscaler which stages they need."""

import asyncio
import collections
import contextlib
from collections.abc import Callable, Collection

BRIEF_WAIT_SECONDS = 3
"""How long a request waits for a connection that is being opened, or for an update from discovery."""

# A client whose request timed out is expected to retry within this time.
_WANTED_SECONDS = 60


class Activator:
    """The requests that are waiting for a stage or a cell to become ready."""

    def __init__(self, wake_seconds: float | None = None) -> None:
        self.wake_seconds = wake_seconds
        """How long a request waits for a cold start. It is None if the pipeline never scales to zero."""
        self._changed = asyncio.Event()
        self._waiter_counts: collections.Counter[int] = collections.Counter()
        self._gave_up_at: dict[int, float] = {}

    def notify_change(self) -> None:
        """Make each waiting request check its condition again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_briefly(self, condition: Callable[[], object]) -> None:
        """Wait until the condition is true, for at most `BRIEF_WAIT_SECONDS`. A time-out raises nothing."""
        await self._wait_until(condition, BRIEF_WAIT_SECONDS)

    async def wait_for_wake(self, stage_ids: Collection[int], is_ready: Callable[[], object]) -> None:
        """Wait for these stages to start. It also returns on a time-out, so the caller must check again."""
        if self.wake_seconds is None or is_ready():
            return
        self._waiter_counts.update(stage_ids)
        try:
            await self._wait_until(is_ready, self.wake_seconds)
        finally:
            self._waiter_counts.subtract(stage_ids)
            if not is_ready():
                self._gave_up_at |= dict.fromkeys(stage_ids, asyncio.get_running_loop().time())

    def wanted_stages(self, missing: Collection[int]) -> list[int]:
        """Return those of the missing stages that a request is waiting for, or recently gave up on."""
        since = asyncio.get_running_loop().time() - _WANTED_SECONDS
        return [
            stage_id
            for stage_id in missing
            if self._waiter_counts[stage_id] or self._gave_up_at.get(stage_id, since) > since
        ]

    async def _wait_until(self, condition: Callable[[], object], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
