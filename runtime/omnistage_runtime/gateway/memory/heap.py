"""Keeps the gateway process's real size close to what its memory budget counts.

glibc keeps freed memory for reuse, and some memory belongs to no request: idle connections, for instance. The
kernel charges both to the container. This module is used only if the container has a memory limit, and
needs Linux and glibc.
"""

import ctypes
import gc
import re
import time
from pathlib import Path

# The process is measured each time that requests have asked for this much more.
_MEASURE_BYTES = 1 << 20
# The heap is trimmed once the memory that the budget counts has fallen this far below its peak.
_TRIM_BYTES = 32 << 20
# The least time between garbage collections, each of which pauses every stream.
_COLLECT_SECONDS = 1.0

_UNRECLAIMABLE_KIB = re.compile(r"Rss(?:Anon|Shmem):\s*(\d+)")


class HeapMonitor:
    """Returns freed memory to the kernel, and measures what is resident but not counted."""

    def __init__(self, process_bytes: int) -> None:
        self._process_bytes = process_bytes
        self._libc = ctypes.CDLL(None)
        self._peak_counted_bytes = 0
        self._bytes_since_measurement = 0
        self._uncounted_bytes = 0
        self._collected_at = 0.0

    def uncounted(self, counted: int, wanted: int) -> int:
        """Return the resident bytes beyond the process's allowance and the `counted` bytes.

        `wanted` is the size of the reservation that is about to be made.
        """
        if self._peak_counted_bytes - counted >= _TRIM_BYTES:
            self._libc.malloc_trim(0)
            self._peak_counted_bytes = counted
        self._peak_counted_bytes = max(self._peak_counted_bytes, counted + wanted)
        self._bytes_since_measurement += wanted
        if self._bytes_since_measurement >= _MEASURE_BYTES or self._uncounted_bytes:
            self._bytes_since_measurement = 0
            self._measure(counted)
        if self._uncounted_bytes >= _TRIM_BYTES and time.monotonic() - self._collected_at >= _COLLECT_SECONDS:
            gc.collect()
            self._libc.malloc_trim(0)
            self._collected_at = time.monotonic()
            self._measure(counted)
        return self._uncounted_bytes

    def _measure(self, counted: int) -> None:
        sizes = _UNRECLAIMABLE_KIB.findall(Path("/proc/self/status").read_text())
        resident = sum(map(int, sizes)) << 10
        self._uncounted_bytes = max(0, resident - self._process_bytes - counted)
