"""TcpConnector: a parcel goes over the link's own socket, from the sender's tensor to the receiver's."""

import asyncio

from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import control_messages, frames, packing, tensor_transport
from omnistage_runtime.connectors.socket_io import SocketIO


class TcpTransport(tensor_transport.TensorTransport):
    connector = native_connectors.TCP

    def __init__(self, wire: SocketIO) -> None:
        super().__init__(wire)
        # Parcels take turns, so a small chunk waits only for one piece and the kernel's buffer.
        self._turn = asyncio.Lock()

    async def _move(self, parcel: int, packed: packing.PackedTensors) -> None:
        self._signal(control_messages.PayloadStart(parcel, packed.size))
        for piece in packed.pieces(tensor_transport.PIECE_BYTES):
            async with self._turn:
                await self._io.flushed()
                self._io.write(
                    frames.encode(control_messages.PayloadPiece(parcel, sum(map(len, piece)))), *piece
                )
                await asyncio.sleep(0)
        async with self._turn:
            await self._io.flushed()

    def receive(self, signal: control_messages.ControlMessage) -> memoryview | None:
        if isinstance(signal, control_messages.PayloadPiece):
            return self._room(signal.parcel, signal.length)
        return super().receive(signal)
