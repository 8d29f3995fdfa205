"""How a large chunk's tensors cross a link. This is all that one connector does differently from another.

A parcel moves in pieces, so other streams get their turn, and an abort need not wait for its end.
"""

import abc
import asyncio
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.connectors import control_messages, frames, packing, segments
from omnistage_runtime.connectors.socket_io import SocketIO

MAX_OPEN_PAYLOADS = 32
PIECE_BYTES = 1 << 20


@dataclass
class _Arrival:
    memory: NDArray[np.uint8]
    filled: int


class TensorTransport(abc.ABC):
    connector: str

    def __init__(self, wire: SocketIO) -> None:
        self._io = wire
        self._private = segments.SegmentPool("private")
        self._arrivals: dict[int, _Arrival] = {}
        self._open_parcels = asyncio.Semaphore(MAX_OPEN_PAYLOADS)

    async def send(self, parcel: int, packed: packing.PackedTensors, header: bytes) -> None:
        """Move the parcel, then send the header that names it. After this, `packed` is not read again."""
        async with self._open_parcels:
            try:
                await self._move(parcel, packed)
            except BaseException:
                self._signal(control_messages.PayloadAbort(parcel))
                raise
            self._io.write(header)

    @abc.abstractmethod
    async def _move(self, parcel: int, packed: packing.PackedTensors) -> None: ...

    def receive(self, signal: control_messages.ControlMessage) -> memoryview | None:
        """Act on the peer's signal. If bytes follow it on the socket, return the room for them."""
        match signal:
            case control_messages.PayloadStart(parcel, size):
                self._admit(parcel, size)
                segment = self._private.take(size)
                memory = segments.lease(segment.mapping, size, lambda: self._private.give(segment))
                self._arrivals[parcel] = _Arrival(memory, 0)
            case control_messages.PayloadAbort(parcel):
                self._arrivals.pop(parcel, None)
            case _:
                raise frames.FrameError(f"{self.connector} did not expect {type(signal).__name__}")
        return None

    def claim(self, parcel: int, size: int) -> NDArray[np.uint8]:
        arrival = self._arrivals.pop(parcel, None)
        if arrival is None or not arrival.filled == len(arrival.memory) == size:
            raise frames.FrameError(f"parcel {parcel} has not arrived as its header describes it")
        return arrival.memory

    def beat(self) -> None:
        self._private.age()

    def close(self) -> None:
        self._private.close()
        self._arrivals.clear()

    def _admit(self, parcel: int, size: int) -> None:
        if not frames.INLINE_BYTES < size <= packing.MAX_BYTES:
            raise frames.FrameError(f"a parcel cannot have {size} bytes")
        if parcel in self._arrivals or len(self._arrivals) >= MAX_OPEN_PAYLOADS:
            raise frames.FrameError(f"parcel {parcel} is one too many")

    def _arrived(self, parcel: int, memory: NDArray[np.uint8]) -> None:
        self._arrivals[parcel] = _Arrival(memory, len(memory))

    def _room(self, parcel: int, length: int) -> memoryview:
        """Where the parcel's next bytes belong."""
        arrival = self._arrivals.get(parcel)
        if arrival is None or arrival.filled + length > len(arrival.memory):
            raise frames.FrameError(f"parcel {parcel} has no room for {length} bytes")
        arrival.filled += length
        return arrival.memory.data[arrival.filled - length : arrival.filled]

    def _signal(self, signal: control_messages.AnyControlMessage) -> None:
        self._io.write(frames.encode(signal))
