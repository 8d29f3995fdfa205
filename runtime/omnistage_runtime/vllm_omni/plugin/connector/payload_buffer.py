"""Where a sender keeps payloads until they are taken, within a bound on their age and their total size.

Upstream does not always say that a request was aborted, so some are never asked for. The oldest give way,
since refusing the newest would let those stop the stage. A payload that is dropped leaves a note in its
place, so that a receiver that asks late is told why.
"""

import time
from collections import OrderedDict
from collections.abc import Callable

from omnistage_runtime.vllm_omni.plugin.connector.protocol import FrameKind, PayloadFrame
from omnistage_runtime.vllm_omni.plugin.log import logger

MAX_HELD_SECONDS = 24 * 3600
"""A diffusion stage fetches a payload only in its turn, which may come after hours of other videos."""
_MAX_NOTES = 10_000


class PayloadBuffer:
    """Not thread-safe."""

    def __init__(
        self, *, max_bytes: int, max_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._clock = clock
        self._held: OrderedDict[str, tuple[float, PayloadFrame]] = OrderedDict()
        self._notes: OrderedDict[str, PayloadFrame] = OrderedDict()
        self.size = 0

    def keys(self) -> list[str]:
        return list(self._held)

    def find(self, key: str) -> PayloadFrame | None:
        """The payload, or the note that it left."""
        return self._held[key][1] if key in self._held else self._notes.get(key)

    def add(self, frame: PayloadFrame) -> None:
        if len(frame.body) > self._max_bytes:
            raise ValueError(
                f"{frame.key} takes {len(frame.body)} bytes, and a sender may hold {self._max_bytes}. "
                "Raise max_held_bytes in the connector's extra."
            )
        self.remove(frame.key)
        self._held[frame.key] = (self._clock(), frame)
        self.size += len(frame.body)
        self._drop_oldest(
            lambda since: self.size > self._max_bytes, f"more than max_held_bytes={self._max_bytes} waited"
        )

    def remove(self, key: str) -> bool:
        self._notes.pop(key, None)
        if held := self._held.pop(key, None):
            self.size -= len(held[1].body)
        return held is not None

    def expire(self) -> None:
        limit = self._clock() - self._max_seconds
        self._drop_oldest(
            lambda since: since < limit, f"no stage asked within max_held_seconds={self._max_seconds:g}"
        )

    def _drop_oldest(self, must_go: Callable[[float], bool], reason: str) -> None:
        dropped = []
        while self._held:
            since, frame = next(iter(self._held.values()))
            if not must_go(since):
                break
            self.remove(frame.key)
            self._notes[frame.key] = PayloadFrame(FrameKind.GONE, frame.key, reason.encode())
            dropped.append(frame.key)
        while len(self._notes) > _MAX_NOTES:
            self._notes.popitem(last=False)
        if dropped:
            logger.warning("Dropped %d unclaimed payloads, from %s on: %s.", len(dropped), dropped[0], reason)
