"""The host memory through which a KV cache passes between a stage process and its own vLLM workers.

A buffer is one anonymous file for each tensor-parallel rank. The stage holds the files, and a worker opens
them through /proc. They have no name in any folder, so nothing is left behind when either process ends.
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
    """One request's KV cache, as an anonymous file for each rank."""

    def __init__(self, ranks: int, bytes_per_rank: int = 0) -> None:
        self.bytes_per_rank = bytes_per_rank
        self.size = ranks * bytes_per_rank
        self.granted_or_closed = asyncio.Event()
        """Is set when the pool has reserved memory for this buffer, or when the buffer is closed."""
        self._name = f"omnistage-kv-{uuid.uuid4().hex}"
        self._files = [memfd.create(self._name) for _ in range(ranks)]
        self._received_bytes = 0

    def addresses(self) -> list[list[str]]:
        """Return the address that each rank passes to `attach`."""
        return [[f"/proc/{os.getpid()}/fd/{file}", self._name] for file in self._files]

    def is_full(self) -> bool:
        """Return whether the buffer is open, and every rank's file has its full size."""
        sizes = [os.fstat(file).st_size for file in self._files]
        return bool(sizes) and all(size == self.bytes_per_rank for size in sizes)

    def append(self, piece: memoryview) -> None:
        """Append a piece from the sender's `pieces`. Close this buffer if the piece cannot be written."""
        rank, offset = divmod(self._received_bytes, max(self.bytes_per_rank, 1))
        self._received_bytes += piece.nbytes
        if rank < len(self._files) and offset + piece.nbytes <= self.bytes_per_rank:
            with contextlib.suppress(OSError):
                if os.pwrite(self._files[rank], piece, offset) == piece.nbytes:
                    return
        self.close()

    def pieces(self, size: int) -> Iterator[bytes]:
        """Yield the content rank after rank, in pieces of at most `size` bytes."""
        for file in self._files:
            for offset in range(0, os.fstat(file).st_size, size):
                yield os.pread(file, size, offset)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())
        self.granted_or_closed.set()


class KvBufferPool:
    """Limits the total bytes of a stage's buffers. Memory is granted first come, first served."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._waiting: deque[KvBuffer] = deque()
        self._granted: set[KvBuffer] = set()

    def used_bytes(self) -> int:
        return sum(buffer.size for buffer in self._granted)

    @contextlib.contextmanager
    def allocate(self, ranks: int, bytes_per_rank: int) -> Iterator[KvBuffer]:
        """Queue a new buffer. Wait for its `granted_or_closed` before filling it.

        A buffer that is larger than `limit` is never granted, so the caller must not wait for it.
        """
        buffer = KvBuffer(ranks, bytes_per_rank)
        if buffer.size <= self.limit:
            self._waiting.append(buffer)
            self._grant_waiting()
        try:
            yield buffer
        finally:
            self.release(buffer)

    def release(self, buffer: KvBuffer) -> None:
        """Close a buffer and free its memory. It may be called more than once."""
        buffer.close()
        self._granted.discard(buffer)
        if buffer in self._waiting:
            self._waiting.remove(buffer)
        self._grant_waiting()

    def _grant_waiting(self) -> None:
        while self._waiting and self.used_bytes() + self._waiting[0].size <= self.limit:
            buffer = self._waiting.popleft()
            self._granted.add(buffer)
            buffer.granted_or_closed.set()


def attach(address: Sequence[str], mode: Literal["rb", "wb"]) -> IO[Any]:
    """Open one rank's file from a worker. Raise `FileNotFoundError` if the stage has closed the buffer."""
    path, name = address
    # The descriptor number may have been reused for another file, which must not be opened or truncated.
    pinned = os.open(path, os.O_PATH)
    try:
        pinned_path = Path(f"/proc/self/fd/{pinned}")
        if name not in pinned_path.readlink().name:
            raise FileNotFoundError(f"{name} has been closed")
        return pinned_path.open(mode)
    finally:
        os.close(pinned)
