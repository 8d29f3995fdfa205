"""The transport for transfer libraries: NIXL and Mooncake.

A library can reach only memory that is registered with it, and RDMA pins that memory. So each connection has
one small staging area of fixed size. The library's ports do not authenticate peers, but they expose only the
staging areas.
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

# After the slots comes a buffer for one piece from the peer.
_RECEIVE_OFFSET = SLOTS * SLOT_BYTES


class StagingArea(NamedTuple):
    """One connection's registered memory: slots for outgoing pieces, and a buffer for one incoming piece."""

    mapping: mmap.mmap
    address: int
    metadata: bytes
    """What a peer's library needs in order to read the area."""


class TransferLibrary(abc.ABC):
    """A library that reads another process's memory. A process has one instance of it.

    Its methods block, and raise OSError.
    """

    connector: str
    """The connector's name, as a manifest gives it."""

    def __init__(self) -> None:
        # Connections reuse areas. An area is never unregistered, because peers remember its keys.
        self._areas: list[StagingArea] = []
        self.spare: list[StagingArea] = []

    def area(self) -> StagingArea:
        """Return a spare staging area, or register a new one."""
        try:
            return self.spare.pop()
        except IndexError:
            mapping = segments.map_private(_RECEIVE_OFFSET + SLOT_BYTES)
            address = np.frombuffer(mapping, np.uint8).ctypes.data
            area = StagingArea(mapping, address, self.register(address, len(mapping)))
            self._areas.append(area)
            return area

    @abc.abstractmethod
    def register(self, address: int, size: int) -> bytes:
        """Register memory, and return the metadata with which a peer can read it."""

    @abc.abstractmethod
    def read(self, metadata: bytes, source: int, target: int, length: int, stop: threading.Event) -> None:
        """Copy `length` bytes from the peer's address `source` to the local address `target`.

        It may give up once `stop` is set.
        """


class StagingTransport(tensor_transport.TensorTransport):
    """Copies a payload's pieces into a staging area, where the receiver reads them with a library."""

    def __init__(self, io: SocketIO, library: TransferLibrary, area: StagingArea) -> None:
        super().__init__(io)
        self.connector = library.connector
        self._library = library
        self._area = area
        self._peer: control_messages.StagingInfo | None = None
        self._free_slots: asyncio.Queue[int] = asyncio.Queue()
        for slot in range(SLOTS):
            self._free_slots.put_nowait(slot)
        # Each future is done when the peer has read that slot.
        self._filled_slots: dict[int, asyncio.Future[None]] = {}
        # Each connection has its own thread, so that a read from a frozen peer delays no other connection.
        self._reader = concurrent.futures.ThreadPoolExecutor(1, "omnistage-reader")
        self._stop = threading.Event()
        self._read_failed = False
        self._send_control(control_messages.StagingInfo(area.address, area.metadata))

    async def _send_payload(self, payload_id: int, packed: packing.PackedTensors) -> None:
        self._send_control(control_messages.PayloadStart(payload_id, packed.size))
        for piece in packed.pieces(SLOT_BYTES):
            slot = await self._free_slots.get()
            length = packing.gather(piece, memoryview(self._area.mapping)[slot * SLOT_BYTES :])
            cleared = asyncio.get_running_loop().create_future()
            self._filled_slots[slot] = cleared
            self._send_control(control_messages.SlotFilled(payload_id, length, slot))
            await asyncio.sleep(0)
        # The peer reads in order, so it has the whole payload once it has the last piece.
        await asyncio.shield(cleared)

    def receive(self, message: control_messages.ControlMessage) -> memoryview | None:
        match message:
            case control_messages.StagingInfo():
                self._peer = message
            case control_messages.SlotFilled(payload_id, length, slot) if (
                self._peer and slot < SLOTS and length <= SLOT_BYTES
            ):
                buffer = self._next_buffer(payload_id, length)
                loop = asyncio.get_running_loop()
                read = loop.run_in_executor(self._reader, self._read_slot, self._peer, slot, buffer)
                read.add_done_callback(lambda _: self._on_slot_read(slot, read.exception()))
            case control_messages.SlotCleared(slot) if slot in self._filled_slots:
                self._filled_slots.pop(slot).set_result(None)
                self._free_slots.put_nowait(slot)
            case _:
                return super().receive(message)
        return None

    def close(self) -> None:
        super().close()
        self._stop.set()
        self._reader.submit(self._release_area)
        self._reader.shutdown(wait=False)

    def _read_slot(self, peer: control_messages.StagingInfo, slot: int, buffer: memoryview) -> None:
        with buffer:
            if self._stop.is_set() or self._read_failed:
                raise ConnectionError("an earlier read failed or was stopped")
            source = peer.address + slot * SLOT_BYTES
            target = self._area.address + _RECEIVE_OFFSET
            # The flag is set before the read, so that it stays set if the read raises.
            self._read_failed = True
            self._library.read(peer.metadata, source, target, len(buffer), self._stop)
            self._read_failed = False
            # NumPy copies without holding the GIL.
            np.asarray(buffer)[:] = np.frombuffer(self._area.mapping, np.uint8, len(buffer), _RECEIVE_OFFSET)

    def _on_slot_read(self, slot: int, error: BaseException | None) -> None:
        if error is None:
            self._send_control(control_messages.SlotCleared(slot))
        elif not self._io.closed:
            logger.warning("%s could not read from its peer: %s", self.connector, error)
            self._io.shut_down()

    def _release_area(self) -> None:
        """Let another connection use the area, unless a failed read may still write to it."""
        if self._read_failed:
            self._area.mapping.madvise(mmap.MADV_DONTNEED)
        else:
            self._library.spare.append(self._area)
