"""The places of the requests that a diffusion stage works on at once, and the signs that they move."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from omnistage_runtime.engines.meters import Meter


class RequestSlots:
    """One request keeps the device at work, so the meter reads full whenever a place is taken."""

    def __init__(self, size: int, meter: Meter) -> None:
        self._size, self._meter = size, meter
        self._free = asyncio.Semaphore(size)
        self._wanted = 0

    @contextlib.asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        asked = time.monotonic()
        self._want(1)
        try:
            async with self._free:
                self._meter.waited(time.monotonic() - asked)
                yield
        finally:
            self._want(-1)

    def _want(self, more: int) -> None:
        self._wanted += more
        self._meter.set(min(1, self._wanted), max(0, self._wanted - self._size))
