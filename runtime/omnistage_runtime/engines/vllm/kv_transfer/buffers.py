"""The memory in which a cache passes between a stage process and its own vLLM workers.

A parcel is an anonymous file for each tensor-parallel rank. The stage holds it, and a worker reaches it
through /proc. It has no name in any folder, so nothing is left behind, however either of them ends.
"""

import asyncio
import contextlib
import os
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal

from omnistage_runtime import memfd


class KvBuffer:
    """One request's cache, as an anonymous file for each rank."""

    def __init__(self, ranks: int, share: int = 0) -> None:
        self.share, self.size = share, ranks * share
        self.settled = asyncio.Event()
        """Set once it has room in its store, or has been closed."""
        self._name = f"omnistage-kv-{uuid.uuid4().hex}"
        self._files = [memfd.create(self._name) for _ in range(ranks)]
        self._received = 0

    def addresses(self) -> list[list[str]]:
        """What each rank passes to `attach`."""
        return [[f"/proc/{os.getpid()}/fd/{file}", self._name] for file in self._files]

    def is_full(self) -> bool:
        return bool(self._files) and all(os.fstat(file).st_size == self.share for file in self._files)

    def append(self, piece: memoryview) -> None:
        """Add one of another parcel's `pieces`. One that cannot be kept closes this parcel."""
        rank, offset = divmod(self._received, max(self.share, 1))
        self._received += piece.nbytes
        if rank < len(self._files) and offset + piece.nbytes <= self.share:
            with contextlib.suppress(OSError):
                if os.pwrite(self._files[rank], piece, offset) == piece.nbytes:
                    return
        self.close()

    def pieces(self, size: int) -> Iterator[bytes]:
        for file in self._files:
            for offset in range(0, os.fstat(file).st_size, size):
                yield os.pread(file, size, offset)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())
        self.settled.set()


class KvBufferPool:
    """Bounds the bytes of a stage's parcels. They get room in the order in which they asked."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._waiting: deque[KvBuffer] = deque()
        self._held: set[KvBuffer] = set()

    def used_bytes(self) -> int:
        return sum(buffer.size for buffer in self._held)

    @contextlib.contextmanager
    def allocate(self, ranks: int, share: int) -> Iterator[KvBuffer]:
        """Wait for its `settled` before filling it. One that could never fit must not be waited for."""
        buffer = KvBuffer(ranks, share)
        if buffer.size <= self.limit:
            self._waiting.append(buffer)
            self._admit()
        try:
            yield buffer
        finally:
            self.release(buffer)

    def release(self, buffer: KvBuffer) -> None:
        buffer.close()
        self._held.discard(buffer)
        if buffer in self._waiting:
            self._waiting.remove(buffer)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self.used_bytes() + self._waiting[0].size <= self.limit:
            self._held.add(buffer := self._waiting.popleft())
            buffer.settled.set()


def attach(address: Sequence[str], mode: Literal["rb", "wb"]) -> IO[Any]:
    """One rank's file, from a worker. Raises FileNotFoundError once the stage has closed the parcel."""
    path, name = address
    # By now the number may stand for any other file, which must not be opened, let alone emptied.
    pinned = os.open(path, os.O_PATH)
    try:
        own = Path(f"/proc/self/fd/{pinned}")
        if name not in own.readlink().name:
            raise FileNotFoundError(f"{name} has been closed")
        return own.open(mode)
    finally:
        os.close(pinned)
