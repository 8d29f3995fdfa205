"""The queue of pipelines to reconcile. Asking for one many times is the same as asking once."""

import asyncio
import contextlib
import math

from omnistage_operator.capacity.usage import NamespacedName

# What is nearly due goes with the rest.
_EARLY_SECONDS = 0.1


class WorkQueue:
    def __init__(self) -> None:
        self._due: dict[NamespacedName, float] = {}
        self._alarm = math.inf
        self._changed = asyncio.Event()

    def __contains__(self, key: NamespacedName) -> bool:
        return key in self._due

    def overdue(self) -> set[NamespacedName]:
        now = asyncio.get_running_loop().time()
        return {key for key, moment in self._due.items() if moment <= now}

    def add(self, key: NamespacedName, delay: float = 0) -> None:
        due = asyncio.get_running_loop().time() + delay
        self._due[key] = min(due, self._due.get(key, math.inf))
        self._changed.set()

    def wake(self, delay: float) -> None:
        """Have `take` return by then, even with nothing."""
        self._alarm = min(self._alarm, asyncio.get_running_loop().time() + delay)
        self._changed.set()

    async def take(self) -> set[NamespacedName]:
        """All that are due, as soon as any is."""
        while (soonest := min([self._alarm, *self._due.values()])) > (
            now := asyncio.get_running_loop().time()
        ):
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(None if soonest == math.inf else soonest):
                    await self._changed.wait()
        due = {key for key, moment in self._due.items() if moment <= now + _EARLY_SECONDS}
        self._due, self._alarm = {key: self._due[key] for key in self._due.keys() - due}, math.inf
        return due
