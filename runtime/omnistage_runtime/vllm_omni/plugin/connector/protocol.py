"""One authenticated TCP connection between two stages, and the frames that it carries.

The sockets are blocking, and each has its own threads. A payload of any size then takes one system call with
the GIL released, straight from the sender's bytes into the buffer that the receiver keeps. An event loop
would have to get the GIL back from a busy engine for every few megabytes.
"""

import contextlib
import enum
import hmac
import queue
import secrets
import socket
import struct
import threading
from collections.abc import Callable
from typing import NamedTuple

from omnistage_runtime.connectors.handshake import HandshakeError, Membership

Address = tuple[str, int]

_GREETING = b"omnistage-cell/1\n"
_NONCE_BYTES = 16
_HANDSHAKE_SECONDS = 10
_HEADER = struct.Struct("!BHQ")
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # The kernel ends a connection whose peer has been silent for 30 s, whether idle or in use.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000),
]


class FrameKind(enum.IntEnum):
    """The type of a frame. A receiver sends the first three, and a sender the others."""

    WANT = 1
    """Asks for the payload with this key, as soon as it exists."""
    UNWANT = 2
    """Cancels a WANT. The sender keeps the payload."""
    TAKEN = 3
    """The receiving stage has the payload, so the sender can free it."""
    BYTES = 4
    """A payload of raw bytes."""
    OBJECT = 5
    """A payload in vLLM-Omni's msgpack encoding."""
    GONE = 6
    """The payload was evicted. The body says why."""


class PayloadFrame(NamedTuple):
    """One message about the payload with this key."""

    kind: FrameKind
    key: str
    body: bytes | bytearray = b""


class BlockingConnection:
    """A connection that has passed the handshake.

    Any thread may call `send`, which does not block. Only one thread may call `receive`.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        for option in _SOCKET_OPTIONS:
            connection.setsockopt(*option)
        self._socket = connection
        self._send_queue: queue.SimpleQueue[PayloadFrame | None] = queue.SimpleQueue()
        threading.Thread(target=self._write, name="omnistage-write", daemon=True).start()

    def send(self, frame: PayloadFrame) -> None:
        self._send_queue.put(frame)

    def receive(self, on_key: Callable[[str], None] = lambda key: None) -> PayloadFrame:
        """Return the next frame. `on_key` is called before the body is read."""
        kind, key_bytes, body_bytes = _HEADER.unpack(_read(self._socket, _HEADER.size))
        key = _read(self._socket, key_bytes).decode()
        on_key(key)
        return PayloadFrame(FrameKind(kind), key, _read(self._socket, body_bytes))

    def close(self) -> None:
        """Close the connection, which makes `receive` raise. Frames that are not yet sent are dropped."""
        self._send_queue.put(None)
        shut_down(self._socket)

    def _write(self) -> None:
        with self._socket:
            with contextlib.suppress(OSError):  # The receiving thread reports it.
                while self._write_next():
                    pass
            shut_down(self._socket)

    def _write_next(self) -> bool:
        if (frame := self._send_queue.get()) is None:
            return False
        key = frame.key.encode()
        self._socket.sendall(_HEADER.pack(frame.kind, len(key), len(frame.body)) + key)
        if frame.body:
            self._socket.sendall(frame.body)
        return True


def dial(address: Address, membership: Membership, stage_id: int) -> BlockingConnection:
    """Connect to the sender of this stage, and authenticate it."""
    connection = socket.create_connection(address, _HANDSHAKE_SECONDS)
    return _handshake(connection, membership, stage_id, own_role="dialer", peer_role="listener")


def accept(connection: socket.socket, membership: Membership, stage_id: int) -> BlockingConnection:
    """Authenticate a receiver that has connected to the sender of this stage."""
    connection.settimeout(_HANDSHAKE_SECONDS)
    return _handshake(connection, membership, stage_id, own_role="listener", peer_role="dialer")


def shut_down(connection: socket.socket) -> None:
    """Shut a socket down. Unlike `close`, this wakes the threads that are blocked on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _handshake(
    connection: socket.socket, membership: Membership, stage_id: int, *, own_role: str, peer_role: str
) -> BlockingConnection:
    """Authenticate the peer. Each side signs both nonces, its role, the cell and the sending stage.

    Every read has a fixed size.
    """
    try:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        connection.sendall(_GREETING + nonce)
        if _read(connection, len(_GREETING)) != _GREETING:
            raise HandshakeError("the peer is not this version of Omnistage's connector")
        peer_nonce = bytes(_read(connection, _NONCE_BYTES))
        connection.sendall(membership.proof(own_role, stage_id, nonce + peer_nonce))
        expected = membership.proof(peer_role, stage_id, peer_nonce + nonce)
        if not hmac.compare_digest(_read(connection, len(expected)), expected):
            raise HandshakeError("the peer has another token, or belongs to another cell or stage")
    except OSError:
        connection.close()
        raise
    return BlockingConnection(connection)


def _read(connection: socket.socket, size: int) -> bytearray:
    buffer = bytearray(size)
    rest = memoryview(buffer)
    while rest:
        if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise ConnectionError("the peer closed the connection")
        rest = rest[count:]
    return buffer
