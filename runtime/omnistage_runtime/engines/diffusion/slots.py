"""The limit on the requests that a diffusion stage works on at once."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from omnistage_runtime.engines.meters import Meter


class RequestSlots:
    """A semaphore that also updates the engine's meter.

    One request keeps the device busy, so the meter shows full utilization whenever any slot is in use.
    """

    def __init__(self, count: int, meter: Meter) -> None:
        self._count = count
        self._meter = meter
        self._free = asyncio.Semaphore(count)
        self._running_or_waiting = 0

    @contextlib.asynccontextmanager
    async def acquire(self) -> AsyncIterator[None]:
        queued_at = time.monotonic()
        self._add_requests(1)
        try:
            async with self._free:
                self._meter.waited(time.monotonic() - queued_at)
                yield
        finally:
            self._add_requests(-1)

    def _add_requests(self, change: int) -> None:
        self._running_or_waiting += change
        waiting = max(0, self._running_or_waiting - self._count)
        self._meter.set(min(1, self._running_or_waiting), waiting)
