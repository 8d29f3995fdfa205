"""Counts buffers that grow and shrink during a request against the memory budget.

A small buffer is not counted, because every request's fixed cost covers it. So a full budget does not end a
stream or a session whose messages are of an ordinary size and are read without delay.
"""

from omnistage_runtime.gateway.memory import budget

UNCOUNTED_BYTES = 64 << 10
MESSAGE_COPIES = 8
"""The cost of a WebSocket message per byte. Its text may take four bytes a character, and it is copied."""


class CountedBuffer:
    """The memory reserved for one buffer, whose content is in memory `copies` times."""

    def __init__(self, copies: int) -> None:
        self._copies = copies
        self._reserved_bytes = 0

    def resize(self, size: int) -> None:
        """Change the reservation to fit content of this size. Raises as `budget.reserve` does."""
        cost = self._copies * size if size > UNCOUNTED_BYTES else 0
        if cost > self._reserved_bytes:
            budget.reserve(cost - self._reserved_bytes)
        elif cost < self._reserved_bytes:
            budget.release(self._reserved_bytes - cost)
        self._reserved_bytes = cost
