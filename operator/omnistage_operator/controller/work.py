"""The queue of pipelines to reconcile. Asking for one many times is the same as asking once."""

import asyncio
import contextlib
import math
from typing import TypeAlias

Key: TypeAlias = tuple[str, str]
"""A pipeline's namespace, and its label: the only part of its name that its children carry."""


class Queue:
    def __init__(self) -> None:
        self._due: dict[Key, float] = {}
        self._changed = asyncio.Event()

    def __contains__(self, key: Key) -> bool:
        return key in self._due

    def add(self, key: Key, delay: float = 0) -> None:
        due = asyncio.get_running_loop().time() + delay
        self._due[key] = min(due, self._due.get(key, math.inf))
        self._changed.set()

    async def take(self) -> Key:
        """The key that has been due for longest."""
        while True:
            key = min(self._due, key=self._due.__getitem__, default=None)
            if key and self._due[key] <= asyncio.get_running_loop().time():
                del self._due[key]
                return key
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._due[key] if key else None):
                    await self._changed.wait()
