"""TcpConnector: a parcel goes over the link's own socket, from the sender's tensor to the receiver's."""

import asyncio

from omnistage_api import transports
from omnistage_runtime.connectors import carriers, frames, packing, signals
from omnistage_runtime.connectors.wire import Wire


class Carrier(carriers.Carrier):
    connector = transports.TCP

    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        # Parcels take turns, so a small chunk waits only for one piece and the kernel's buffer.
        self._turn = asyncio.Lock()

    async def _move(self, parcel: int, packed: packing.Packed) -> None:
        self._signal(signals.Open(parcel, packed.size))
        for piece in packed.pieces(carriers.PIECE_BYTES):
            async with self._turn:
                await self._wire.flushed()
                self._wire.write(frames.encode(signals.Piece(parcel, sum(map(len, piece)))), *piece)
                await asyncio.sleep(0)
        async with self._turn:
            await self._wire.flushed()

    def receive(self, signal: signals.Signal) -> memoryview | None:
        if isinstance(signal, signals.Piece):
            return self._room(signal.parcel, signal.length)
        return super().receive(signal)
