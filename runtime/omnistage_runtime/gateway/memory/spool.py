"""A temporary file for a response that may be too large for memory."""

import functools
import io
import os
import sys
import tempfile
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from typing import IO

from omnistage_runtime import bulk
from omnistage_runtime.gateway.memory import budget

MEMORY_BYTES = 4 << 20
"""The most that one spool keeps in memory, or later in the page cache."""
# A multiple of three, so that pieces can be encoded in base64 one by one.
_PIECE_BYTES = 192 << 10


class Spool:
    """A temporary file that is in memory while it is small and the budget allows, and then on disk.

    It counts against the current request, and is deleted when that ends. The methods that are not async
    block. They are the file interface that a muxer needs.
    """

    def __init__(self) -> None:
        self.size = 0
        self._file: IO[bytes] = io.BytesIO()
        self._on_disk = False
        self._deleted = False
        self._page_cache_bytes = 0
        budget.on_request_end(self._delete)

    def write(self, data: bytes | memoryview) -> int:
        if self._deleted:
            return len(data)
        growth = max(0, self._file.tell() + len(data) - self.size)
        if not self._on_disk and not self._reserve_memory(growth):
            self._move_to_disk()
        if self._on_disk:
            _reserve_disk(growth)
        self._file.write(data)
        self.size += growth
        self._limit_page_cache(len(data))
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def seekable(self) -> bool:
        return True

    async def append(self, parts: Sequence[bytes | memoryview]) -> range:
        """Add bytes at the end, and return their range in the file."""

        def write_all() -> None:
            self.seek(0, os.SEEK_END)
            for part in parts:
                self.write(part)

        start = self.size
        await bulk.run(write_all, size=sum(map(len, parts)))
        return range(start, self.size)

    async def read(self, span: range) -> bytes:
        if not self._on_disk:
            return self._read(span)
        return await bulk.run(self._read, span, size=len(span))

    async def pieces(self, span: range | None = None) -> AsyncGenerator[bytes, None]:
        """Yield a part of the file, or all of it."""
        span = range(self.size) if span is None else span
        for start in span[::_PIECE_BYTES]:
            yield await self.read(range(start, min(start + _PIECE_BYTES, span.stop)))

    def _read(self, span: range) -> bytes:
        self.seek(span.start)
        data = self._file.read(len(span))
        self._limit_page_cache(len(data))
        return data

    def _reserve_memory(self, growth: int) -> bool:
        return self.size + growth <= MEMORY_BYTES and budget.try_reserve(growth)

    def _move_to_disk(self) -> None:
        assert isinstance(self._file, io.BytesIO)
        _reserve_disk(self.size)
        content = self._file.getvalue()
        position = self._file.tell()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed when the request ends)
        self._on_disk = True
        self._file.write(content)
        self._file.seek(position)
        budget.release(self.size)

    def _limit_page_cache(self, size: int) -> None:
        """Empty the file's page cache from time to time, since the container is charged for that too."""
        self._page_cache_bytes += size
        if self._on_disk and self._page_cache_bytes >= MEMORY_BYTES and sys.platform == "linux":
            self._page_cache_bytes = 0
            self._file.flush()
            os.fdatasync(self._file.fileno())
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _delete(self) -> None:
        """Close the file.

        Later writes are ignored, because an abandoned muxer writes its trailer when it is garbage collected.
        """
        self._deleted = True
        file = self._file
        self._file = io.BytesIO()
        file.close()


def _reserve_disk(size: int) -> None:
    budget.reserve_disk(size)
    if _is_in_memory(tempfile.gettempdir()):
        budget.reserve(size)


@functools.cache
def _is_in_memory(directory: str) -> bool:
    """Return whether a directory is on a tmpfs, as an emptyDir with `medium: Memory` is."""
    if sys.platform != "linux":
        return False
    device = Path(directory).stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    return any(mount.split()[2] == number and " - tmpfs " in mount for mount in mounts)
