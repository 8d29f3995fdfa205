"""The transport of `SharedMemoryConnector`.

Segments are passed as file descriptors over a Unix socket. They have no name, so none is left in /dev/shm.
"""

import asyncio
import mmap
import os

import numpy as np

from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import control_messages, frames, packing, segments, tensor_transport
from omnistage_runtime.connectors.socket_io import SocketIO

# The most segments that a receiver borrows at once, because each costs a file descriptor at both ends. Any
# further payload is copied, and its segment is returned at once.
MAX_BORROWED = 64


class SharedMemoryTransport(tensor_transport.TensorTransport):
    """Copies a payload into a shared memory segment, and lends the segment to the receiver.

    The receiver's tensors are views of the segment. The segment is returned when the last view is freed.
    """

    connector = native_connectors.SHARED_MEMORY

    def __init__(self, io: SocketIO) -> None:
        super().__init__(io)
        self._shared_segments = segments.SegmentPool("shared")
        self._lent: dict[int, segments.MemorySegment] = {}
        self._peer_mappings: dict[int, mmap.mmap] = {}
        self._borrowed_count = 0

    async def _send_payload(self, payload_id: int, packed: packing.PackedTensors) -> None:
        segment = self._shared_segments.acquire(packed.size)
        try:
            filled = 0
            for piece in packed.pieces(tensor_transport.PIECE_BYTES):
                segment.allocate_pages(filled + sum(map(len, piece)))
                filled += packing.gather(piece, memoryview(segment.mapping)[filled:])
                await asyncio.sleep(0)
            await self._io.flushed()
            frame = frames.encode(control_messages.LendSegment(payload_id, packed.size, segment.number))
            self._io.write(frame, descriptor=segment.descriptor)
        except BaseException:
            self._shared_segments.release(segment)
            raise
        segment.close_descriptor()
        self._lent[segment.number] = segment

    def receive(self, message: control_messages.ControlMessage) -> memoryview | None:
        match message:
            case control_messages.LendSegment(payload_id, size, number):
                self._check_new_payload(payload_id, size)
                self._borrow(payload_id, size, number)
            case control_messages.ReturnSegment(number) if number in self._lent:
                self._shared_segments.release(self._lent.pop(number))
            case control_messages.RetireSegment(number):
                self._peer_mappings.pop(number, None)
            case _:
                return super().receive(message)
        return None

    def expire_idle_segments(self) -> None:
        super().expire_idle_segments()
        for number in self._shared_segments.expire_idle():
            self._send_control(control_messages.RetireSegment(number))

    def close(self) -> None:
        super().close()
        self._shared_segments.close()
        self._peer_mappings.clear()
        while self._lent:
            _, segment = self._lent.popitem()
            self._shared_segments.release(segment)

    def _borrow(self, payload_id: int, size: int, number: int) -> None:
        def return_segment() -> None:
            self._borrowed_count -= 1
            self._send_control(control_messages.ReturnSegment(number))

        if number not in self._peer_mappings:
            self._peer_mappings[number] = self._map_next_descriptor()
        memory = segments.lease(self._peer_mappings[number], size, return_segment)
        self._borrowed_count += 1
        if self._borrowed_count > MAX_BORROWED:
            memory = np.array(memory)
        self._add_complete_payload(payload_id, memory)

    def _map_next_descriptor(self) -> mmap.mmap:
        if not self._io.descriptors:
            raise frames.FrameError("a segment came without its descriptor; is this process out of files?")
        descriptor = self._io.descriptors.popleft()
        try:
            return mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
        finally:
            os.close(descriptor)
