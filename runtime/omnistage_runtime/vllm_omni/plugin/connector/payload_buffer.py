"""The payloads that a sender holds until they are taken, with a limit on their age and their total size.

vLLM-Omni does not always say that a request was aborted, so some payloads are never asked for. A full buffer
evicts its oldest payloads. If it rejected new payloads instead, the abandoned ones would block the stage. An
evicted payload leaves a tombstone, which tells a late receiver why the payload is gone.
"""

import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from omnistage_runtime.vllm_omni.plugin.connector.protocol import FrameKind, PayloadFrame
from omnistage_runtime.vllm_omni.plugin.log import logger

MAX_HELD_SECONDS = 24 * 3600
"""The default limit on a payload's age.

It is long, because a diffusion stage fetches a payload only when it starts the job, which may be after hours
of other videos.
"""
_MAX_TOMBSTONES = 10_000


class _HeldPayload(NamedTuple):
    added_at: float
    frame: PayloadFrame


class PayloadBuffer:
    """Payloads by key, oldest first. It is not thread-safe."""

    def __init__(
        self, *, max_bytes: int, max_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._clock = clock
        self._held: OrderedDict[str, _HeldPayload] = OrderedDict()
        self._tombstones: OrderedDict[str, PayloadFrame] = OrderedDict()
        self.size = 0

    def keys(self) -> list[str]:
        return list(self._held)

    def find(self, key: str) -> PayloadFrame | None:
        """Return the payload, or its tombstone if it was evicted."""
        return self._held[key].frame if key in self._held else self._tombstones.get(key)

    def add(self, frame: PayloadFrame) -> None:
        if len(frame.body) > self._max_bytes:
            raise ValueError(
                f"{frame.key} takes {len(frame.body)} bytes, and a sender may hold {self._max_bytes}. "
                "Raise max_held_bytes in the connector's extra."
            )
        self.remove(frame.key)
        self._held[frame.key] = _HeldPayload(self._clock(), frame)
        self.size += len(frame.body)
        self._evict_oldest(
            lambda added_at: self.size > self._max_bytes, f"more than max_held_bytes={self._max_bytes} waited"
        )

    def remove(self, key: str) -> bool:
        """Remove a payload or its tombstone, and return whether there was a payload."""
        self._tombstones.pop(key, None)
        if held := self._held.pop(key, None):
            self.size -= len(held.frame.body)
        return held is not None

    def expire(self) -> None:
        """Evict the payloads that are too old."""
        cutoff = self._clock() - self._max_seconds
        self._evict_oldest(
            lambda added_at: added_at < cutoff,
            f"no stage asked within max_held_seconds={self._max_seconds:g}",
        )

    def _evict_oldest(self, should_evict: Callable[[float], bool], reason: str) -> None:
        dropped = []
        while self._held:
            added_at, frame = next(iter(self._held.values()))
            if not should_evict(added_at):
                break
            self.remove(frame.key)
            self._tombstones[frame.key] = PayloadFrame(FrameKind.GONE, frame.key, reason.encode())
            dropped.append(frame.key)
        while len(self._tombstones) > _MAX_TOMBSTONES:
            self._tombstones.popitem(last=False)
        if dropped:
            logger.warning("Dropped %d unclaimed payloads, from %s on: %s.", len(dropped), dropped[0], reason)
