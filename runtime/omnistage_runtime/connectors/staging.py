"""The carrier for transfer libraries: the sender stages pieces in slots, and the receiver reads them there.

A library can reach only memory that is registered with it, which RDMA pins. So each link has one small area
of fixed size, and the library's ports, which ask for no proof, expose nothing else.
"""

import abc
import asyncio
import concurrent.futures
import logging
import mmap
import threading
from typing import NamedTuple

import numpy as np

from omnistage_runtime.connectors import control_messages, packing, segments, tensor_transport
from omnistage_runtime.connectors.socket_io import SocketIO

logger = logging.getLogger(__name__)

SLOTS = 4
SLOT_BYTES = 4 << 20
READ_SECONDS = 30

# After the slots comes room for one piece from the peer.
_LANDING = SLOTS * SLOT_BYTES


class StagingArea(NamedTuple):
    mapping: mmap.mmap
    address: int
    card: bytes


class TransferLibrary(abc.ABC):
    """One for each process. Its methods block, and raise OSError."""

    connector: str

    def __init__(self) -> None:
        # An area passes from link to link and is never unregistered, since peers remember its keys.
        self._areas: list[StagingArea] = []
        self.spare: list[StagingArea] = []

    def area(self) -> StagingArea:
        try:
            return self.spare.pop()
        except IndexError:
            mapping = segments.private(_LANDING + SLOT_BYTES)
            address = np.frombuffer(mapping, np.uint8).ctypes.data
            self._areas.append(area := StagingArea(mapping, address, self.register(address, len(mapping))))
            return area

    @abc.abstractmethod
    def register(self, address: int, size: int) -> bytes:
        """Returns a card, with which a peer can read this memory."""

    @abc.abstractmethod
    def read(self, card: bytes, source: int, target: int, length: int, stop: threading.Event) -> None:
        """Copy from the peer's address to ours. It may give up once `stop` is set."""


class StagingTransport(tensor_transport.TensorTransport):
    def __init__(self, wire: SocketIO, library: TransferLibrary, area: StagingArea) -> None:
        super().__init__(wire)
        self.connector, self._library, self._area = library.connector, library, area
        self._peer: control_messages.StagingInfo | None = None
        self._free: asyncio.Queue[int] = asyncio.Queue()
        for slot in range(SLOTS):
            self._free.put_nowait(slot)
        self._staged: dict[int, asyncio.Future[None]] = {}
        # Its own thread, so that a read from a frozen peer holds up no other link.
        self._reader = concurrent.futures.ThreadPoolExecutor(1, "omnistage-reader")
        self._stop = threading.Event()
        self._read_failed = False
        self._signal(control_messages.StagingInfo(area.address, area.card))

    async def _move(self, parcel: int, packed: packing.PackedTensors) -> None:
        self._signal(control_messages.PayloadStart(parcel, packed.size))
        for piece in packed.pieces(SLOT_BYTES):
            slot = await self._free.get()
            length = packing.gather(piece, memoryview(self._area.mapping)[slot * SLOT_BYTES :])
            cleared = self._staged[slot] = asyncio.get_running_loop().create_future()
            self._signal(control_messages.SlotFilled(parcel, length, slot))
            await asyncio.sleep(0)
        # The peer reads in order, so it has the whole parcel once it has the last piece.
        await asyncio.shield(cleared)

    def receive(self, signal: control_messages.ControlMessage) -> memoryview | None:
        match signal:
            case control_messages.StagingInfo():
                self._peer = signal
            case control_messages.SlotFilled(parcel, length, slot) if (
                self._peer and slot < SLOTS and length <= SLOT_BYTES
            ):
                arguments = self._peer, slot, self._room(parcel, length)
                read = asyncio.get_running_loop().run_in_executor(self._reader, self._read, *arguments)
                read.add_done_callback(lambda _: self._finish(slot, read.exception()))
            case control_messages.SlotCleared(slot) if slot in self._staged:
                self._staged.pop(slot).set_result(None)
                self._free.put_nowait(slot)
            case _:
                return super().receive(signal)
        return None

    def close(self) -> None:
        super().close()
        self._stop.set()
        self._reader.submit(self._hand_on)
        self._reader.shutdown(wait=False)

    def _read(self, peer: control_messages.StagingInfo, slot: int, room: memoryview) -> None:
        with room:
            if self._stop.is_set() or self._read_failed:
                raise ConnectionError("an earlier read was given up")
            self._read_failed = True
            source, target = peer.address + slot * SLOT_BYTES, self._area.address + _LANDING
            self._library.read(peer.card, source, target, len(room), self._stop)
            self._read_failed = False
            # NumPy copies without the interpreter's lock.
            np.asarray(room)[:] = np.frombuffer(self._area.mapping, np.uint8, len(room), _LANDING)

    def _finish(self, slot: int, error: BaseException | None) -> None:
        if error is None:
            self._signal(control_messages.SlotCleared(slot))
        elif not self._io.closed:
            logger.warning("%s could not read from its peer: %s", self.connector, error)
            self._io.hang_up()

    def _hand_on(self) -> None:
        """A read that failed may yet write to the area, so it is emptied and never used again."""
        if self._read_failed:
            self._area.mapping.madvise(mmap.MADV_DONTNEED)
        else:
            self._library.spare.append(self._area)
