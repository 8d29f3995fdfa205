"""Non-blocking reads and writes on a connected socket, without copying large buffers.

asyncio's transports are not used, because they cannot pass file descriptors, and they copy whatever they
cannot send at once.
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
_READS_PER_CALLBACK = 4
_BUFFERS_PER_WRITE = 256
_LINGER_SECONDS = 5.0
_DESCRIPTOR_SPACE = socket.CMSG_LEN(array.array("i").itemsize)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))


class SocketIO:
    """A socket on the event loop. Writes never wait, and reads go into buffers that the caller supplies."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._fd = sock.fileno()
        self._loop = asyncio.get_running_loop()
        self._receive = self._receive_with_descriptors if sock.family == socket.AF_UNIX else sock.recv_into
        # Small reads go into this buffer and are then copied, so that one system call can read many frames.
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self._backlog: collections.deque[Bytes] = collections.deque()
        self._unsent_descriptor: int | None = None
        # `write_from_thread` is the only reason for this lock.
        self._write_lock = threading.RLock()
        self._flushed = asyncio.Event()
        self._is_waiting_to_write = False
        self._is_shut_down = False
        self._scheduled: asyncio.Handle | None = None
        self.descriptors: collections.deque[int] = collections.deque()
        """The received file descriptors, in order. Each arrives no later than the bytes sent with it."""
        self.has_received = False
        """Becomes True whenever bytes arrive. `Connection` resets it at each heartbeat."""
        self.closed = False

    def start(self, buffers: Iterator[memoryview], on_lost: Callable[[Exception | None], None]) -> None:
        """Read into each of `buffers` in turn, until the peer closes or an error occurs.

        Then call `on_lost`.
        """
        self._buffers = buffers
        self._unfilled = next(buffers)
        self._on_lost = on_lost
        self._loop.add_reader(self._fd, self._read)

    def send(self, data: bytes) -> None:
        """Write one small frame. This is a faster `write`, which skips the backlog if that is empty."""
        with self._write_lock:
            sent = 0
            if not self._backlog and not self.closed:
                try:  # noqa: SIM105 (`suppress` would cost as much as the call)
                    sent = self._socket.send(data)
                except OSError:
                    pass
            if sent < len(data):
                self.write(memoryview(data)[sent:])

    def write(self, *parts: Bytes, descriptor: int | None = None) -> None:
        """Queue the parts without copying them. Pass a `descriptor` only right after `flushed` returns."""
        if self.closed:
            return
        with self._write_lock:
            if descriptor is not None:
                self._unsent_descriptor = os.dup(descriptor)
            self._backlog.extend(parts)
            if not self._is_waiting_to_write:
                self._flush()

    def write_from_thread(self, frame: bytes) -> None:
        """Write from any thread: the next part of the backlog, or `frame` if the backlog is empty."""
        # The event loop detects a socket error by itself. If the loop has closed, it raises RuntimeError.
        with self._write_lock, contextlib.suppress(OSError, RuntimeError):
            if not self.closed:
                self._loop.call_soon_threadsafe(self._flush)
                if not self._backlog:
                    self._backlog.append(frame)
                self._write_once()

    async def flushed(self) -> None:
        """Wait until the backlog is empty."""
        while self._backlog:
            self._flushed.clear()
            await self._flushed.wait()

    def shut_down(self) -> None:
        """End the connection as if the peer had closed it.

        Bytes that have arrived are read before `on_lost`.
        """
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        # uvloop stops watching a socket once it is reset, so the rest is read without waiting for an event.
        if not self.closed and not self._is_shut_down:
            self._is_shut_down = True
            self._cancel_scheduled()
            self._scheduled = self._loop.call_soon(self._read)

    def close(self, linger: bool) -> None:
        """Close the socket. With `linger`, the backlog first gets a few seconds to be sent."""
        if self._backlog:
            self._flush()
        self.closed = True
        self._loop.remove_reader(self._fd)
        self._buffers = iter(())
        self._unfilled = self._scratch
        self._cancel_scheduled()
        while self.descriptors:
            os.close(self.descriptors.pop())
        if linger and self._backlog:
            self._scheduled = self._loop.call_later(_LINGER_SECONDS, self._finish_writing)
        else:
            self._finish_writing()

    def _read(self) -> None:
        self._cancel_scheduled()
        try:
            for _ in range(_READS_PER_CALLBACK):
                if not self._read_once():
                    return
        except BlockingIOError:
            return
        except EOFError:
            self._on_lost(None)
        except Exception as error:
            self._on_lost(error)
        else:
            self._scheduled = self._loop.call_soon(self._read)

    def _read_once(self) -> bool:
        """Make one system call, and return whether there may be more to read."""
        target = self._unfilled if len(self._unfilled) >= _SCRATCH_BYTES else self._scratch
        count = self._receive(target)
        if not count:
            raise EOFError
        self.has_received = True
        if target is self._scratch:
            self._copy_to_buffers(target[:count])
        else:
            self._unfilled = target[count:] or next(filter(None, self._buffers))
        return count == len(target) or len(self._unfilled) >= _SCRATCH_BYTES or self._is_shut_down

    def _copy_to_buffers(self, data: memoryview) -> None:
        buffer = self._unfilled
        while len(data) >= (size := len(buffer)):
            buffer[:] = data[:size]
            data = data[size:]
            buffer = next(self._buffers)
        buffer[: len(data)] = data
        self._unfilled = buffer[len(data) :]

    def _receive_with_descriptors(self, buffer: memoryview) -> int:
        count, ancillary, _, _ = self._socket.recvmsg_into([buffer], _DESCRIPTOR_SPACE, _CLOSE_ON_EXEC)
        for _, _, data in ancillary:
            self.descriptors.extend(array.array("i", data))
        return count

    def _flush(self) -> None:
        with self._write_lock:
            try:
                while self._backlog:
                    self._write_once()
            except BlockingIOError:
                if not self._is_waiting_to_write:
                    self._is_waiting_to_write = True
                    self._loop.add_writer(self._fd, self._flush)
                return
            except OSError:
                self.shut_down()
            self._finish_writing()

    def _write_once(self) -> None:
        backlog = self._backlog
        ancillary = []
        if self._unsent_descriptor is not None:
            descriptors = array.array("i", [self._unsent_descriptor])
            ancillary.append((socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors))
        sent = self._socket.sendmsg(itertools.islice(backlog, _BUFFERS_PER_WRITE), ancillary)
        self._close_unsent_descriptor()
        while backlog and sent >= len(backlog[0]):
            sent -= len(backlog.popleft())
        if sent:
            backlog[0] = memoryview(backlog[0])[sent:]

    def _finish_writing(self) -> None:
        """Drop what is left of the backlog, and wake the callers of `flushed`."""
        with self._write_lock:
            self._backlog.clear()
            self._close_unsent_descriptor()
            if self._is_waiting_to_write:
                self._is_waiting_to_write = False
                self._loop.remove_writer(self._fd)
            self._flushed.set()
            if self.closed:
                self._cancel_scheduled()
                self._socket.close()

    def _close_unsent_descriptor(self) -> None:
        if self._unsent_descriptor is not None:
            os.close(self._unsent_descriptor)
            self._unsent_descriptor = None

    def _cancel_scheduled(self) -> None:
        if self._scheduled:
            self._scheduled.cancel()
            self._scheduled = None
