"""A socket's first moments, before it is a link: the handshake, then the choice of a connector."""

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

# A host that has vanished sends no reset. The kernel gives it up once a heartbeat is unanswered this long.
_UNANSWERED_MILLISECONDS = 20_000


class ConnectRequest(msgspec.Struct, frozen=True):
    connector: str
    settings: Json = {}


class ConnectReply(msgspec.Struct, frozen=True):
    error: str | None = msgspec.field(default=None, name="refusal")
    unix_address: str | None = msgspec.field(default=None, name="door")
    """In place of a link: the name of the listener's Unix socket, which only its own pod can reach."""


class HandshakeSocket:
    """Reads no byte more than it is asked for, so the link finds the rest in the socket."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        sock.setblocking(False)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNANSWERED_MILLISECONDS)

    async def readexactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := await asyncio.get_running_loop().sock_recv(self.socket, count - len(data))):
                raise handshake.HandshakeError("the peer hung up during the handshake")
            data += more
        return data

    def write(self, data: bytes) -> None:
        """A new socket's buffer has room for all that is said here."""
        self.socket.sendall(data)

    def send(self, message: ConnectRequest | ConnectReply) -> None:
        self.write(encode(message))

    async def receive(self, kind: type[_T]) -> _T:
        data = await self.readexactly(int.from_bytes(await self.readexactly(2)))
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise handshake.HandshakeError(f"malformed {kind.__name__}: {error}") from None


def encode(message: ConnectRequest | ConnectReply) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(2) + data


@contextlib.contextmanager
def closed_on_failure(sock: socket.socket) -> Iterator[socket.socket]:
    try:
        yield sock
    except BaseException:
        sock.close()
        raise


async def connect(address: Address | str) -> HandshakeSocket:
    """Connect to a TCP address, or to a door."""
    family = socket.AF_UNIX if isinstance(address, str) else family_of(address)
    with closed_on_failure(socket.socket(family)) as sock:
        call = HandshakeSocket(sock)
        if isinstance(address, str):
            # It is accepted or refused at once, and uvloop cannot take an abstract name.
            sock.connect(f"\0{address}")
        else:
            await asyncio.get_running_loop().sock_connect(sock, tuple(address))
        return call


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address.host else socket.AF_INET
