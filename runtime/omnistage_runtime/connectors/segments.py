"""Memory for large tensors, kept for a while after use: touching a new page costs more than filling it."""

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
# Linux has it from 5.14, and Python has no name for it.
_MADV_POPULATE_WRITE = 23

Memory: TypeAlias = Literal["private", "shared"]


@dataclass(eq=False)
class MemorySegment:
    """One mapping of private or shared memory, which is in use or idle."""

    number: int
    memory: Memory
    mapping: mmap.mmap
    descriptor: int | None = None
    """Of a shared segment, until the peer has been sent it."""
    state: Literal["used", "idle"] = "used"
    idle_beats: int = 0
    backed: int = 0

    def back(self, size: int) -> None:
        """Get the pages for its first bytes, or raise OSError. To touch one that is lacking is a SIGBUS."""
        if size <= self.backed:
            return
        start = self.backed - self.backed % mmap.PAGESIZE
        try:
            self.mapping.madvise(_MADV_POPULATE_WRITE, start, size - start)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise OSError(errno.ENOMEM, "There is no shared memory left") from None
        self.backed = size

    def close_descriptor(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


# The gauges count what really exists, so they cannot drift from it.
_alive: weakref.WeakSet[MemorySegment] = weakref.WeakSet()


class SegmentPool:
    """One link's segments. Their sizes are powers of two, and a page that is never touched costs nothing."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._numbers = memory, itertools.count()
        self._idle: list[MemorySegment] = []
        self._closed = False

    def take(self, size: int) -> MemorySegment:
        capacity = 1 << (size - 1).bit_length()
        for segment in reversed(self._idle):
            if len(segment.mapping) == capacity:
                self._idle.remove(segment)
                segment.state = "used"
                return segment
        mapping, descriptor = _shared(capacity) if self._memory == "shared" else (private(capacity), None)
        _alive.add(segment := MemorySegment(next(self._numbers), self._memory, mapping, descriptor))
        return segment

    def give(self, segment: MemorySegment) -> None:
        segment.state, segment.idle_beats = "idle", 0
        self._idle.append(segment)
        if self._closed:
            self.close()

    def age(self) -> list[int]:
        """Let a heartbeat pass. Returns the numbers of the segments that were idle too long, and are gone."""
        for segment in self._idle:
            segment.idle_beats += 1
        return self._discard([segment for segment in self._idle if segment.idle_beats >= MAX_IDLE_HEARTBEATS])

    def close(self) -> None:
        self._closed = True
        self._discard(self._idle[:])

    def _discard(self, segments: list[MemorySegment]) -> list[int]:
        for segment in segments:
            self._idle.remove(segment)
            segment.close_descriptor()
        return [segment.number for segment in segments]


def lease(mapping: mmap.mmap, size: int, ended: Callable[[], object]) -> NDArray[np.uint8]:
    """The start of `mapping` as an array. Once it and all its views are gone, the loop calls `ended`."""
    loop = asyncio.get_running_loop()

    def collected() -> None:
        # This runs in any thread, between any two instructions, and perhaps after the loop has closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(ended)

    array = np.frombuffer(mapping, np.uint8, size)
    weakref.finalize(array, collected)
    return array


def private(size: int) -> mmap.mmap:
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def _shared(size: int) -> tuple[mmap.mmap, int]:
    """It has no name, so the kernel frees it with its last holder, however that one ends."""
    descriptor = memfd.create("omnistage")
    try:
        os.ftruncate(descriptor, size)
        # A file that shrank under its reader would kill it with SIGBUS.
        memfd.forbid_shrinking(descriptor)
        return mmap.mmap(descriptor, size), descriptor
    except OSError:
        os.close(descriptor)
        raise


def _report(memory: str, state: str) -> None:
    def sizes() -> list[int]:
        return [len(each.mapping) for each in list(_alive) if (each.memory, each.state) == (memory, state)]

    metrics.SEGMENTS.labels(memory, state).set_function(lambda: len(sizes()))
    metrics.SEGMENT_BYTES.labels(memory, state).set_function(lambda: sum(sizes()))


for _labels in itertools.product(("private", "shared"), ("used", "idle")):
    _report(*_labels)
