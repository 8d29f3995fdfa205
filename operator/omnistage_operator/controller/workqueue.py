"""The work queue of the pipelines to reconcile, with the guarantees of client-go's delaying queue.

A key that is added many times is handed out once. A key is never handed out while it is being processed: if
it is added meanwhile, it is handed out again afterwards.

As in controller-runtime's priority queue, periodic resyncs come last. They are handed out one at a time, when
there is nothing else to do, so that hundreds of them do not delay a pipeline that has changed.

The queue also limits the number of workers. A worker that has been at one key for some time is waiting for
I/O or for the scheduler, so it counts only against the limit of its own namespace.
"""

import asyncio
import contextlib
import math
from collections import Counter

from omnistage_operator.capacity.usage import NamespacedName

MAX_WORKERS = 16
"""The limit of the busy workers in all, and of all the workers in one namespace."""
_BUSY_SECONDS = 1
"""How long a worker counts as busy."""


class WorkQueue:
    """The keys of pipelines, each with the time at which it is due."""

    def __init__(self) -> None:
        self._now = asyncio.get_running_loop().time
        self._due: dict[NamespacedName, float] = {}
        self._resync_due: dict[NamespacedName, float] = {}
        self._processing_since: dict[NamespacedName, float] = {}
        self._changed = asyncio.Event()

    def __contains__(self, key: NamespacedName) -> bool:
        return key in self._due

    @property
    def depth(self) -> int:
        """The number of keys that are due or being processed."""
        now = self._now()
        return len(self._processing_since.keys() | {key for key, due in self._due.items() if due <= now})

    def add(self, key: NamespacedName, delay: float = 0) -> None:
        """Make the key due after `delay` seconds, unless it is due sooner."""
        due = self._now() + delay
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            self._changed.set()

    def add_resync(self, key: NamespacedName, earliest: float, latest: float) -> None:
        """Hand the key out once the queue is idle after `earliest` seconds, and make it due at `latest`."""
        self._resync_due[key] = self._now() + earliest
        self.add(key, latest)
        self._changed.set()

    async def get(self) -> NamespacedName:
        """Wait for a key to be due, and return the one that was due first. Call `done` with it later."""
        while True:
            key, due = self._earliest(self._due)
            if due > self._now():
                resync_key, resync_due = self._earliest(self._resync_due)
                idle_at = max(self._processing_since.values(), default=-math.inf) + _BUSY_SECONDS
                if max(resync_due, idle_at) < due:
                    key, due = resync_key, max(resync_due, idle_at)
            start_times = sorted(self._processing_since.values())
            if len(start_times) >= MAX_WORKERS:
                due = max(due, start_times[-MAX_WORKERS] + _BUSY_SECONDS)
            if key and due <= self._now():
                del self._due[key]
                self._resync_due.pop(key, None)
                self._processing_since[key] = self._now()
                return key
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(due if key else None):
                    await self._changed.wait()

    def done(self, key: NamespacedName) -> None:
        del self._processing_since[key]
        self._changed.set()

    def _earliest(self, due_times: dict[NamespacedName, float]) -> tuple[NamespacedName | None, float]:
        """Return the first key that may be handed out, and its time. With none, the time is infinite."""
        workers = Counter(namespace for namespace, _ in self._processing_since)
        available = (
            key for key in due_times if key not in self._processing_since and workers[key[0]] < MAX_WORKERS
        )
        key = min(available, key=due_times.__getitem__, default=None)
        return key, due_times[key] if key else math.inf
