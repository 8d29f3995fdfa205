"""One authenticated TCP connection between two stages, and the frames that cross it.

The sockets block, each in threads of its own. A payload of any size is then one system call with the GIL
released, straight from the sender's bytes into the buffer that the receiver keeps. An event loop would
have to win the GIL back from a busy engine for every few megabytes.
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
_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # The kernel ends a connection whose peer has answered nothing for 30 s, whether idle or in use.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000),
]


class FrameKind(enum.IntEnum):
    WANT = 1
    """To the sender: answer as soon as you have this key."""
    UNWANT = 2
    """To the sender: do not answer, but keep it."""
    TAKEN = 3
    """To the sender: the stage has it, so free it."""
    BYTES = 4
    OBJECT = 5
    """A payload in upstream's msgpack encoding."""
    GONE = 6
    """In place of a payload that was dropped. The body says why."""


class PayloadFrame(NamedTuple):
    kind: FrameKind
    key: str
    body: bytes | bytearray = b""


class BlockingConnection:
    """Any thread may send, and never waits. One thread receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        for option in _OPTIONS:
            connection.setsockopt(*option)
        self._socket = connection
        self._outbox: queue.SimpleQueue[PayloadFrame | None] = queue.SimpleQueue()
        threading.Thread(target=self._write, name="omnistage-write", daemon=True).start()

    def send(self, frame: PayloadFrame) -> None:
        self._outbox.put(frame)

    def receive(self, on_key: Callable[[str], None] = lambda key: None) -> PayloadFrame:
        """Calls `on_key` before it waits for the body."""
        kind, key_bytes, body_bytes = _HEADER.unpack(_read(self._socket, _HEADER.size))
        key = _read(self._socket, key_bytes).decode()
        on_key(key)
        return PayloadFrame(FrameKind(kind), key, _read(self._socket, body_bytes))

    def close(self) -> None:
        """Makes `receive` raise. Frames that are not yet sent are dropped."""
        self._outbox.put(None)
        hang_up(self._socket)

    def _write(self) -> None:
        with self._socket:
            with contextlib.suppress(OSError):  # The receiving thread reports it.
                while self._write_next():
                    pass
            hang_up(self._socket)

    def _write_next(self) -> bool:
        if (frame := self._outbox.get()) is None:
            return False
        key = frame.key.encode()
        self._socket.sendall(_HEADER.pack(frame.kind, len(key), len(frame.body)) + key)
        if frame.body:
            self._socket.sendall(frame.body)
        return True


def dial(address: Address, membership: Membership, stage_id: int) -> BlockingConnection:
    connection = socket.create_connection(address, _HANDSHAKE_SECONDS)
    return _shake_hands(connection, membership, stage_id, ours="dialer", theirs="listener")


def answer(connection: socket.socket, membership: Membership, stage_id: int) -> BlockingConnection:
    connection.settimeout(_HANDSHAKE_SECONDS)
    return _shake_hands(connection, membership, stage_id, ours="listener", theirs="dialer")


def hang_up(connection: socket.socket) -> None:
    """Wakes the threads that wait on it, which closing would not."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _shake_hands(
    connection: socket.socket, membership: Membership, stage_id: int, *, ours: str, theirs: str
) -> BlockingConnection:
    """Each side signs both nonces, its role, the cell and the sending stage. Every read has a fixed size."""
    try:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        connection.sendall(_GREETING + nonce)
        if _read(connection, len(_GREETING)) != _GREETING:
            raise HandshakeError("the peer is not this version of Omnistage's connector")
        other = bytes(_read(connection, _NONCE_BYTES))
        connection.sendall(membership.proof(ours, stage_id, nonce + other))
        expected = membership.proof(theirs, stage_id, other + nonce)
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
