"""SharedMemoryConnector: the sender copies a parcel into a segment, and lends that to the receiver.

The receiver's tensors are views of the segment, which goes back when the last of them is dropped. Segments
pass as file descriptors over a Unix socket. They have no name, so none can be left in /dev/shm.
"""

import asyncio
import mmap
import os

import numpy as np

from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import control_messages, frames, packing, segments, tensor_transport
from omnistage_runtime.connectors.socket_io import SocketIO

# A mapping costs a file descriptor at each end, so a receiver that keeps more parcels than this gets copies.
MAX_BORROWED = 64


class SharedMemoryTransport(tensor_transport.TensorTransport):
    connector = native_connectors.SHARED_MEMORY

    def __init__(self, wire: SocketIO) -> None:
        super().__init__(wire)
        self._shared = segments.SegmentPool("shared")
        self._lent: dict[int, segments.MemorySegment] = {}
        self._theirs: dict[int, mmap.mmap] = {}
        self._borrowed = 0

    async def _move(self, parcel: int, packed: packing.PackedTensors) -> None:
        segment = self._shared.take(packed.size)
        try:
            filled = 0
            for piece in packed.pieces(tensor_transport.PIECE_BYTES):
                segment.back(filled + sum(map(len, piece)))
                filled += packing.gather(piece, memoryview(segment.mapping)[filled:])
                await asyncio.sleep(0)
            await self._io.flushed()
            loan = frames.encode(control_messages.LendSegment(parcel, packed.size, segment.number))
            self._io.write(loan, descriptor=segment.descriptor)
        except BaseException:
            self._shared.give(segment)
            raise
        segment.close_descriptor()
        self._lent[segment.number] = segment

    def receive(self, signal: control_messages.ControlMessage) -> memoryview | None:
        match signal:
            case control_messages.LendSegment(parcel, size, number):
                self._admit(parcel, size)
                self._borrow(parcel, size, number)
            case control_messages.ReturnSegment(number) if number in self._lent:
                self._shared.give(self._lent.pop(number))
            case control_messages.RetireSegment(number):
                self._theirs.pop(number, None)
            case _:
                return super().receive(signal)
        return None

    def beat(self) -> None:
        super().beat()
        for number in self._shared.age():
            self._signal(control_messages.RetireSegment(number))

    def close(self) -> None:
        super().close()
        self._shared.close()
        self._theirs.clear()
        while self._lent:
            self._shared.give(self._lent.popitem()[1])

    def _borrow(self, parcel: int, size: int, number: int) -> None:
        def give_back() -> None:
            self._borrowed -= 1
            self._signal(control_messages.ReturnSegment(number))

        if number not in self._theirs:
            self._theirs[number] = self._map()
        memory = segments.lease(self._theirs[number], size, give_back)
        self._borrowed += 1
        self._arrived(parcel, memory if self._borrowed <= MAX_BORROWED else np.array(memory))

    def _map(self) -> mmap.mmap:
        if not self._io.descriptors:
            raise frames.FrameError("a segment came without its descriptor; is this process out of files?")
        descriptor = self._io.descriptors.popleft()
        try:
            return mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
        finally:
            os.close(descriptor)
