"""Pools of memory for payloads.

Segments are reused, because faulting in a new page costs more than filling it.
"""

import asyncio
import contextlib
import errno
import itertools
import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime import memfd
from omnistage_runtime.connectors import metrics

MAX_IDLE_HEARTBEATS = 10
# This madvise flag exists since Linux 5.14. Python's mmap module has no constant for it.
_MADV_POPULATE_WRITE = 23

Memory: TypeAlias = Literal["private", "shared"]


@dataclass(eq=False)
class MemorySegment:
    """One mapping of private or shared memory, which is in use or idle."""

    number: int
    memory: Memory
    mapping: mmap.mmap
    descriptor: int | None = None
    """A shared segment's file descriptor, until it has been sent to the peer."""
    state: Literal["used", "idle"] = "used"
    idle_heartbeats: int = 0
    allocated_bytes: int = 0

    def allocate_pages(self, size: int) -> None:
        """Allocate the pages of the first `size` bytes, or raise OSError.

        Without this, writing to a page that the kernel cannot allocate would kill the process with SIGBUS.
        """
        if size <= self.allocated_bytes:
            return
        start = self.allocated_bytes - self.allocated_bytes % mmap.PAGESIZE
        try:
            self.mapping.madvise(_MADV_POPULATE_WRITE, start, size - start)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise OSError(errno.ENOMEM, "There is no shared memory left") from None
        self.allocated_bytes = size

    def close_descriptor(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


# The gauges are computed from the segments that still exist, so they cannot become wrong over time.
_existing: weakref.WeakSet[MemorySegment] = weakref.WeakSet()


class SegmentPool:
    """One connection's segments. Their sizes are powers of two, and an untouched page costs no memory."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._numbers = itertools.count()
        self._idle: list[MemorySegment] = []
        self._closed = False

    def acquire(self, size: int) -> MemorySegment:
        """Return an idle or a new segment of at least `size` bytes."""
        capacity = 1 << (size - 1).bit_length()
        for segment in reversed(self._idle):
            if len(segment.mapping) == capacity:
                self._idle.remove(segment)
                segment.state = "used"
                return segment
        descriptor = None
        if self._memory == "shared":
            mapping, descriptor = _map_shared(capacity)
        else:
            mapping = map_private(capacity)
        segment = MemorySegment(next(self._numbers), self._memory, mapping, descriptor)
        _existing.add(segment)
        return segment

    def release(self, segment: MemorySegment) -> None:
        segment.state = "idle"
        segment.idle_heartbeats = 0
        self._idle.append(segment)
        if self._closed:
            self.close()

    def expire_idle(self) -> list[int]:
        """Count one heartbeat, free the segments that were idle for too long, and return their numbers."""
        for segment in self._idle:
            segment.idle_heartbeats += 1
        return self._discard(
            [segment for segment in self._idle if segment.idle_heartbeats >= MAX_IDLE_HEARTBEATS]
        )

    def close(self) -> None:
        self._closed = True
        self._discard(self._idle[:])

    def _discard(self, segments: list[MemorySegment]) -> list[int]:
        for segment in segments:
            self._idle.remove(segment)
            segment.close_descriptor()
        return [segment.number for segment in segments]


def lease(mapping: mmap.mmap, size: int, on_release: Callable[[], object]) -> NDArray[np.uint8]:
    """Return the first `size` bytes of `mapping` as an array.

    The event loop calls `on_release` once the array and all views of it have been garbage collected.
    """
    loop = asyncio.get_running_loop()

    def collected() -> None:
        # This runs in any thread, between any two instructions, and perhaps after the loop has closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(on_release)

    array = np.frombuffer(mapping, np.uint8, size)
    weakref.finalize(array, collected)
    return array


def map_private(size: int) -> mmap.mmap:
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def _map_shared(size: int) -> tuple[mmap.mmap, int]:
    """Return a shared mapping and its descriptor.

    The file has no name, so the kernel frees it once no process has it open or mapped.
    """
    descriptor = memfd.create("omnistage")
    try:
        os.ftruncate(descriptor, size)
        # If the file shrank, a process that was reading it would be killed with SIGBUS.
        memfd.forbid_shrinking(descriptor)
        return mmap.mmap(descriptor, size), descriptor
    except OSError:
        os.close(descriptor)
        raise


def _export_gauges(memory: str, state: str) -> None:
    def sizes() -> list[int]:
        return [
            len(segment.mapping)
            for segment in list(_existing)
            if segment.memory == memory and segment.state == state
        ]

    metrics.SEGMENTS.labels(memory, state).set_function(lambda: len(sizes()))
    metrics.SEGMENT_BYTES.labels(memory, state).set_function(lambda: sum(sizes()))


for _labels in itertools.product(("private", "shared"), ("used", "idle")):
    _export_gauges(*_labels)
