"""The base class of the transports, which carry the tensors of large chunks. Each connector has a transport.

A payload is sent in pieces, so that other streams can send between the pieces, and so that an abort need not
wait for the whole payload.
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
class _IncomingPayload:
    memory: NDArray[np.uint8]
    filled: int


class TensorTransport(abc.ABC):
    """Sends and receives the payloads of one connection."""

    connector: str
    """The connector's name, as a manifest gives it."""

    def __init__(self, io: SocketIO) -> None:
        self._io = io
        self._private_segments = segments.SegmentPool("private")
        self._incoming: dict[int, _IncomingPayload] = {}
        self._open_payloads = asyncio.Semaphore(MAX_OPEN_PAYLOADS)

    async def send(self, payload_id: int, packed: packing.PackedTensors, header: bytes) -> None:
        """Send the payload, and then the header that names it. After this, `packed` is not read again."""
        async with self._open_payloads:
            try:
                await self._send_payload(payload_id, packed)
            except BaseException:
                self._send_control(control_messages.PayloadAbort(payload_id))
                raise
            self._io.write(header)

    @abc.abstractmethod
    async def _send_payload(self, payload_id: int, packed: packing.PackedTensors) -> None: ...

    def receive(self, message: control_messages.ControlMessage) -> memoryview | None:
        """Handle a control message. If bytes follow it on the socket, return the buffer for them."""
        match message:
            case control_messages.PayloadStart(payload_id, size):
                self._check_new_payload(payload_id, size)
                segment = self._private_segments.acquire(size)
                memory = segments.lease(
                    segment.mapping, size, lambda: self._private_segments.release(segment)
                )
                self._incoming[payload_id] = _IncomingPayload(memory, 0)
            case control_messages.PayloadAbort(payload_id):
                self._incoming.pop(payload_id, None)
            case _:
                raise frames.FrameError(f"{self.connector} did not expect {type(message).__name__}")
        return None

    def take_payload(self, payload_id: int, size: int) -> NDArray[np.uint8]:
        """Return the payload that a header names. Raises FrameError unless all of it has arrived."""
        payload = self._incoming.pop(payload_id, None)
        if payload is None or not payload.filled == len(payload.memory) == size:
            raise frames.FrameError(f"payload {payload_id} has not arrived as its header describes it")
        return payload.memory

    def expire_idle_segments(self) -> None:
        """Free the memory that has been idle for too long. Call it once for each heartbeat."""
        self._private_segments.expire_idle()

    def close(self) -> None:
        self._private_segments.close()
        self._incoming.clear()

    def _check_new_payload(self, payload_id: int, size: int) -> None:
        if not frames.INLINE_BYTES < size <= packing.MAX_BYTES:
            raise frames.FrameError(f"a payload cannot have {size} bytes")
        if payload_id in self._incoming or len(self._incoming) >= MAX_OPEN_PAYLOADS:
            raise frames.FrameError(f"payload {payload_id} is already open, or too many payloads are")

    def _add_complete_payload(self, payload_id: int, memory: NDArray[np.uint8]) -> None:
        self._incoming[payload_id] = _IncomingPayload(memory, len(memory))

    def _next_buffer(self, payload_id: int, length: int) -> memoryview:
        """Return the buffer for the payload's next `length` bytes, and count them as received."""
        payload = self._incoming.get(payload_id)
        if payload is None or payload.filled + length > len(payload.memory):
            raise frames.FrameError(f"payload {payload_id} does not expect {length} more bytes")
        start = payload.filled
        payload.filled += length
        return payload.memory.data[start : payload.filled]

    def _send_control(self, message: control_messages.AnyControlMessage) -> None:
        self._io.write(frames.encode(message))
