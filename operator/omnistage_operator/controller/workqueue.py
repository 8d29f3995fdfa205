"""The work queue of the pipelines to reconcile, with the guarantees of client-go's delaying queue.

A key that is added many times is handed out once. A key is never handed out while it is being processed: if
it is added meanwhile, it is handed out again afterwards.
"""

import asyncio
import contextlib
import math

from omnistage_operator.capacity.usage import NamespacedName


class WorkQueue:
    """The keys of pipelines, each with the time at which it is due."""

    def __init__(self) -> None:
        self._now = asyncio.get_running_loop().time
        self._due: dict[NamespacedName, float] = {}
        self._processing: set[NamespacedName] = set()
        self._changed = asyncio.Event()

    def __contains__(self, key: NamespacedName) -> bool:
        return key in self._due

    @property
    def depth(self) -> int:
        """The number of keys that are due or being processed."""
        now = self._now()
        return len(self._processing | {key for key, due in self._due.items() if due <= now})

    def add(self, key: NamespacedName, delay: float = 0) -> None:
        """Make the key due after `delay` seconds, unless it is due sooner."""
        due = self._now() + delay
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            self._changed.set()

    async def get(self) -> NamespacedName:
        """Wait for a key to be due, and return the one that was due first. Call `done` with it later."""
        while True:
            available = (key for key in self._due if key not in self._processing)
            key = min(available, key=self._due.__getitem__, default=None)
            if key and self._due[key] <= self._now():
                del self._due[key]
                self._processing.add(key)
                return key
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._due[key] if key else None):
                    await self._changed.wait()

    def done(self, key: NamespacedName) -> None:
        self._processing.discard(key)
        self._changed.set()
