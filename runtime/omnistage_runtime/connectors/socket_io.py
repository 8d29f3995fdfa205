"""A connected socket on the event loop, which writes without waiting and reads straight into place.

asyncio's transports would do, but that they cannot pass file descriptors, and copy what they cannot send.
"""

import array
import asyncio
import collections
import contextlib
import itertools
import os
import socket
import threading
from collections.abc import Callable, Iterator

from omnistage_runtime.connectors.packing import Bytes

_SCRATCH_BYTES = 64 << 10
_READS_PER_TURN = 4
_BUFFERS_PER_WRITE = 256
_LINGER_SECONDS = 5.0
_DESCRIPTOR_SPACE = socket.CMSG_LEN(array.array("i").itemsize)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))


class SocketIO:
    def __init__(self, sock: socket.socket) -> None:
        self._socket, self._fd, self._loop = sock, sock.fileno(), asyncio.get_running_loop()
        self._receive = self._receive_local if sock.family == socket.AF_UNIX else sock.recv_into
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self._backlog: collections.deque[Bytes] = collections.deque()
        self._enclosed: int | None = None
        # Held while writing, for the sake of `nudge`.
        self._writing = threading.RLock()
        self._flushed = asyncio.Event()
        self._blocked = self._hung_up = False
        self._later: asyncio.Handle | None = None
        self.descriptors: collections.deque[int] = collections.deque()
        """Those that have arrived, in order, no later than the bytes that they were sent with."""
        self.has_received = False
        """Set whenever bytes arrive."""
        self.closed = False

    def start(self, rooms: Iterator[memoryview], lost: Callable[[Exception | None], None]) -> None:
        """Fill each of `rooms` in turn, until the peer hangs up or something raises. Then call `lost`."""
        self._rooms, self._room, self._lost = rooms, next(rooms), lost
        self._loop.add_reader(self._fd, self._read)

    def send(self, data: bytes) -> None:
        """`write` by its shortest way, for a small frame."""
        with self._writing:
            sent = 0
            if not self._backlog and not self.closed:
                try:  # noqa: SIM105 (`suppress` would cost as much as the call)
                    sent = self._socket.send(data)
                except OSError:
                    pass
            if sent < len(data):
                self.write(memoryview(data)[sent:])

    def write(self, *parts: Bytes, descriptor: int | None = None) -> None:
        """The parts are not copied. A descriptor may be enclosed only straight after `flushed`."""
        if self.closed:
            return
        with self._writing:
            if descriptor is not None:
                self._enclosed = os.dup(descriptor)
            self._backlog.extend(parts)
            if not self._blocked:
                self._flush()

    def write_from_thread(self, frame: bytes) -> None:
        """From any thread, let the peer hear something: more of what is waiting, or else this frame."""
        # The loop finds a socket's error for itself. RuntimeError is for a loop that has closed.
        with self._writing, contextlib.suppress(OSError, RuntimeError):
            if not self.closed:
                self._loop.call_soon_threadsafe(self._flush)
                if not self._backlog:
                    self._backlog.append(frame)
                self._write_once()

    async def flushed(self) -> None:
        while self._backlog:
            self._flushed.clear()
            await self._flushed.wait()

    def hang_up(self) -> None:
        """End the connection as the peer might: what has arrived is still read, and then `lost` is called."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        # uvloop stops watching a socket once it is reset, so the rest is read without being told to.
        if not self.closed and not self._hung_up:
            self._hung_up = True
            self._cancel_later()
            self._later = self._loop.call_soon(self._read)

    def close(self, linger: bool) -> None:
        """With `linger`, what has been written gets a little time to leave."""
        if self._backlog:
            self._flush()
        self.closed = True
        self._loop.remove_reader(self._fd)
        self._rooms, self._room = iter(()), self._scratch
        self._cancel_later()
        while self.descriptors:
            os.close(self.descriptors.pop())
        if linger and self._backlog:
            self._later = self._loop.call_later(_LINGER_SECONDS, self._settle)
        else:
            self._settle()

    def _read(self) -> None:
        self._cancel_later()
        try:
            for _ in range(_READS_PER_TURN):
                if not self._read_once():
                    return
        except BlockingIOError:
            return
        except EOFError:
            self._lost(None)
        except Exception as error:
            self._lost(error)
        else:
            self._later = self._loop.call_soon(self._read)

    def _read_once(self) -> bool:
        """Whether there may be more to read."""
        target = self._room if len(self._room) >= _SCRATCH_BYTES else self._scratch
        if not (count := self._receive(target)):
            raise EOFError
        self.has_received = True
        if target is self._scratch:
            self._spread(target[:count])
        else:
            self._room = target[count:] or next(filter(None, self._rooms))
        return count == len(target) or len(self._room) >= _SCRATCH_BYTES or self._hung_up

    def _spread(self, data: memoryview) -> None:
        room = self._room
        while len(data) >= (size := len(room)):
            room[:] = data[:size]
            data, room = data[size:], next(self._rooms)
        room[: len(data)] = data
        self._room = room[len(data) :]

    def _receive_local(self, room: memoryview) -> int:
        count, ancillary, _, _ = self._socket.recvmsg_into([room], _DESCRIPTOR_SPACE, _CLOSE_ON_EXEC)
        for _, _, data in ancillary:
            self.descriptors.extend(array.array("i", data))
        return count

    def _flush(self) -> None:
        with self._writing:
            try:
                while self._backlog:
                    self._write_once()
            except BlockingIOError:
                if not self._blocked:
                    self._blocked = True
                    self._loop.add_writer(self._fd, self._flush)
                return
            except OSError:
                self.hang_up()
            self._settle()

    def _write_once(self) -> None:
        backlog, ancillary = self._backlog, []
        if self._enclosed is not None:
            ancillary.append((socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [self._enclosed])))
        sent = self._socket.sendmsg(itertools.islice(backlog, _BUFFERS_PER_WRITE), ancillary)
        self._forget_enclosed()
        while backlog and sent >= len(backlog[0]):
            sent -= len(backlog.popleft())
        if sent:
            backlog[0] = memoryview(backlog[0])[sent:]

    def _settle(self) -> None:
        """Nothing more can be written for now."""
        with self._writing:
            self._backlog.clear()
            self._forget_enclosed()
            if self._blocked:
                self._blocked = False
                self._loop.remove_writer(self._fd)
            self._flushed.set()
            if self.closed:
                self._cancel_later()
                self._socket.close()

    def _forget_enclosed(self) -> None:
        if self._enclosed is not None:
            os.close(self._enclosed)
            self._enclosed = None

    def _cancel_later(self) -> None:
        if self._later:
            self._later.cancel()
            self._later = None
