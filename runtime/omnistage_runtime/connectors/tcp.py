"""The transport of `TcpConnector`."""

import asyncio

from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import control_messages, frames, packing, tensor_transport
from omnistage_runtime.connectors.socket_io import SocketIO


class TcpTransport(tensor_transport.TensorTransport):
    """Sends a payload over the connection's own socket, from the sender's tensors into the receiver's."""

    connector = native_connectors.TCP

    def __init__(self, io: SocketIO) -> None:
        super().__init__(io)
        # Only one piece is queued at a time, so a small chunk waits behind at most one piece and the kernel's
        # send buffer.
        self._piece_lock = asyncio.Lock()

    async def _send_payload(self, payload_id: int, packed: packing.PackedTensors) -> None:
        self._send_control(control_messages.PayloadStart(payload_id, packed.size))
        for piece in packed.pieces(tensor_transport.PIECE_BYTES):
            header = frames.encode(control_messages.PayloadPiece(payload_id, sum(map(len, piece))))
            async with self._piece_lock:
                await self._io.flushed()
                self._io.write(header, *piece)
                await asyncio.sleep(0)
        async with self._piece_lock:
            await self._io.flushed()

    def receive(self, message: control_messages.ControlMessage) -> memoryview | None:
        if isinstance(message, control_messages.PayloadPiece):
            return self._next_buffer(message.payload_id, message.length)
        return super().receive(message)
