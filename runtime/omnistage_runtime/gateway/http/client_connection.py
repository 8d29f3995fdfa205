"""A client's TCP connection, placed between the event loop and the HTTP or WebSocket protocol.

It adds three things that uvicorn has no setting for, and needs only asyncio's own interfaces to do so.

- A deadline for a request's headers. uvicorn's timer starts only after a response, and any byte stops it.
- A limit on idle connections. uvicorn's own limit counts busy ones too, and closes none.
- A lingering close, as in RFC 9112, section 9.6. Closing a socket that has unread data sends a reset, and a
  client that is still uploading then never sees its 413 or 429. So only our direction is closed at first, and
  what still arrives is discarded until the client closes too.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable
from typing import Any, cast

KEEP_ALIVE_SECONDS = 75
"""The idle time-out. It is longer than that of common load balancers, so that they close first."""
LINGER_SECONDS: float = 60
"""The longest time of a lingering close. It is unrelated to the `linger_seconds` of a gateway's drain."""
MAX_LINGERING = 1024

_SHUTDOWN_LINGER_SECONDS = 1
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class ClientConnections:
    """The open connections of one server."""

    def __init__(self, max_idle: int) -> None:
        self.max_idle = max_idle
        self.open: set[ClientConnection] = set()
        self.idle: dict[ClientConnection, None] = {}
        """The connections that wait for a request's headers, the oldest first."""
        self.lingering: dict[ClientConnection, None] = {}
        """The connections in a lingering close, which discard their input, the oldest first."""
        self.shutting_down = False


class ClientConnection(asyncio.Protocol, asyncio.Transport):
    """One client's connection. It is the socket's protocol, and the transport of uvicorn's protocol."""

    _transport: asyncio.Transport

    def __init__(
        self,
        connections: ClientConnections,
        create_protocol: Callable[["ClientConnection"], asyncio.Protocol],
    ) -> None:
        super().__init__()
        self.expects_input = False
        """Whether the client may still be sending, so that a close must linger."""
        self.input_filter: Callable[[int], bool] | None = None
        """A callback that gets the size of each read. Once it returns False, all input is discarded."""
        self._discards_input = False
        self._writable = asyncio.Event()
        self._writable.set()
        self._connections = connections
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._has_request = False
        self._protocol: asyncio.Protocol | None = create_protocol(self)

    def begin_request(self) -> None:
        """Mark the connection as busy, which stops its idle time-out."""
        self._has_request = True
        self._connections.idle.pop(self, None)
        if not self.is_closing():
            self._cancel_timer()

    def end_request(self) -> None:
        """Mark the connection as idle, or close it if it must take no further request."""
        self._has_request = False
        if self._connections.shutting_down or self._discards_input:
            self.close()
        elif not self.is_closing():
            self._add_to_group(self._connections.idle, self._connections.max_idle)
            self._close_after(KEEP_ALIVE_SECONDS)

    def shut_down(self) -> None:
        """Close the connection if it is idle, and shorten a lingering close."""
        if self in self._connections.lingering:
            self._close_after(_SHUTDOWN_LINGER_SECONDS)
        elif not self._has_request:
            self.close()

    async def wait_until_writable(self) -> None:
        """Wait until the write buffer has space, or nothing more can be written."""
        await self._writable.wait()

    def reset(self) -> None:
        """Drop the connection with a TCP reset, which no client mistakes for the end of a body."""
        if not self._transport.is_closing():
            with contextlib.suppress(OSError):
                self.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.abort()

    # The methods of asyncio.Protocol, which the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert self._protocol
        self._transport = cast(asyncio.Transport, transport)
        self._connections.open.add(self)
        self._protocol.connection_made(self)
        self.end_request()

    def data_received(self, data: bytes) -> None:
        if self.input_filter and not self._discards_input:
            self._discards_input = not self.input_filter(len(data))
        if self._protocol and not self._discards_input:
            self._protocol.data_received(data)

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received() if self._protocol else None

    def pause_writing(self) -> None:
        if self._protocol:
            self._writable.clear()
            self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._writable.set()
        if self._protocol:
            self._protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        self._connections.open.discard(self)
        self._connections.idle.pop(self, None)
        self._connections.lingering.pop(self, None)
        if protocol := self._detach():
            # uvicorn cancels its keep-alive timer only if it is given no error.
            protocol.connection_lost(None)

    # The methods of asyncio.Transport, which uvicorn calls.

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._transport.get_extra_info(name, default)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast(asyncio.Protocol, protocol)

    def is_closing(self) -> bool:
        return self._protocol is None or self._transport.is_closing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self.is_closing():
            self._transport.write(data)

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_closing():
            self._transport.resume_reading()

    def abort(self) -> None:
        self._transport.abort()

    def close(self) -> None:
        if self.is_closing():
            return
        if self.expects_input:
            self._linger()
        else:
            self._transport.close()

    def _detach(self) -> asyncio.Protocol | None:
        """Stop passing data to and from the protocol, and return it."""
        protocol = self._protocol
        self._protocol = None
        self._writable.set()
        return protocol

    def _linger(self) -> None:
        """Begin a lingering close: end our direction, and discard input until the client closes too."""
        # Tell uvicorn that the connection is lost, so that it frees its buffers.
        if protocol := self._detach():
            self._loop.call_soon(protocol.connection_lost, None)
        self._connections.idle.pop(self, None)
        self._add_to_group(self._connections.lingering, MAX_LINGERING)
        self._close_after(_SHUTDOWN_LINGER_SECONDS if self._connections.shutting_down else LINGER_SECONDS)
        self._transport.resume_reading()
        # If the client has reset the connection already, the next read says so.
        with contextlib.suppress(OSError):
            self._transport.write_eof()

    def _add_to_group(self, group: dict["ClientConnection", None], limit: int) -> None:
        """Add this connection to the group. If the group is full, close its oldest connection."""
        if len(group) >= limit:
            oldest = next(iter(group))
            del group[oldest]
            oldest._transport.close()
        group[self] = None

    def _close_after(self, seconds: float) -> None:
        self._cancel_timer()
        self._timer = self._loop.call_later(seconds, self._transport.close)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
