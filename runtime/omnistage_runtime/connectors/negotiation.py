"""Opens a socket, and carries what precedes all frames: the handshake and the choice of a connector."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from omnistage_api import Json
from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.messages import Address

_T = TypeVar("_T")

_PREFIX_BYTES = 2
# A host that has vanished sends no reset. The kernel closes the socket once data is unacknowledged this long.
_TCP_USER_TIMEOUT_MILLISECONDS = 20_000


class ConnectRequest(msgspec.Struct, frozen=True):
    """The connector that the dialer asks for."""

    connector: str
    settings: Json = {}


class ConnectReply(msgspec.Struct, frozen=True):
    """The listener's reply to a `ConnectRequest`. If no field is set, the connection is open."""

    error: str | None = msgspec.field(default=None, name="refusal")
    unix_address: str | None = msgspec.field(default=None, name="door")
    """A redirect to the listener's Unix socket, which only its own pod can reach."""


class HandshakeSocket:
    """A new socket. It reads no more than it is asked for, so the first frame stays in the socket."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        sock.setblocking(False)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _TCP_USER_TIMEOUT_MILLISECONDS)

    async def readexactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            more = await asyncio.get_running_loop().sock_recv(self.socket, count - len(data))
            if not more:
                raise handshake.HandshakeError("the peer closed the connection during the handshake")
            data += more
        return data

    def write(self, data: bytes) -> None:
        """Write without waiting. A new socket's buffer is large enough for the whole negotiation."""
        self.socket.sendall(data)

    def send(self, message: ConnectRequest | ConnectReply) -> None:
        self.write(encode(message))

    async def receive(self, kind: type[_T]) -> _T:
        size = int.from_bytes(await self.readexactly(_PREFIX_BYTES))
        data = await self.readexactly(size)
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise handshake.HandshakeError(f"malformed {kind.__name__}: {error}") from None


def encode(message: ConnectRequest | ConnectReply) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(_PREFIX_BYTES) + data


@contextlib.contextmanager
def closed_on_failure(sock: socket.socket) -> Iterator[socket.socket]:
    """Close the socket if the block raises."""
    try:
        yield sock
    except BaseException:
        sock.close()
        raise


async def connect(address: Address | str) -> HandshakeSocket:
    """Connect to a TCP address, or to the Unix socket with this abstract name."""
    family = socket.AF_UNIX if isinstance(address, str) else family_of(address)
    with closed_on_failure(socket.socket(family)) as sock:
        peer = HandshakeSocket(sock)
        if isinstance(address, str):
            # uvloop cannot connect to an abstract name. A Unix socket connects at once, so no wait is needed.
            sock.connect(f"\0{address}")
        else:
            await asyncio.get_running_loop().sock_connect(sock, tuple(address))
        return peer


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address.host else socket.AF_INET
