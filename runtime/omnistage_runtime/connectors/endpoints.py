"""Opens connections, by dialling or by listening, and chooses the transport for a connector's name.

Every connection starts over TCP. A dialer that asks for shared memory is redirected to the listener's Unix
socket. That socket has an abstract name, which exists only in the listener's network namespace. So a dialer
can reach it only from the same pod.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from omnistage_api import wiring
from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import handshake, libraries, negotiation, shared_memory, staging, tcp
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.messages import GATEWAY, Address
from omnistage_runtime.connectors.negotiation import ConnectReply, ConnectRequest, HandshakeSocket
from omnistage_runtime.connectors.socket_io import SocketIO
from omnistage_runtime.connectors.tensor_transport import TensorTransport
from omnistage_runtime.errors import StartError

logger = logging.getLogger(__name__)

_TransportFactory: TypeAlias = Callable[[SocketIO], TensorTransport]

# The timeout of each step of a dial. It is short, because the kernel still accepts connections for a frozen
# peer, and a request may be waiting for the connection.
DIAL_SECONDS = 5
_HANDSHAKE_SECONDS = 10
# This timeout includes the time to start a transfer library, which starts with its first connection.
_NEGOTIATION_SECONDS = 60
_HAS_SHARED_MEMORY = sys.platform == "linux"

_TCP = wiring.EdgeConnector(name=native_connectors.TCP)
_SHARED_MEMORY = wiring.EdgeConnector(name=native_connectors.SHARED_MEMORY)
_BUILT_IN: dict[str | None, _TransportFactory] = {
    native_connectors.TCP: tcp.TcpTransport,
    native_connectors.SHARED_MEMORY: shared_memory.SharedMemoryTransport,
}


class _OtherPodError(ConnectionError):
    """Shared memory was requested, but the listener is in another pod."""


def check(connectors: Iterable[wiring.EdgeConnector]) -> None:
    """Raise StartError if this process cannot use one of the connectors. Call it before the model loads."""
    for connector in connectors:
        if connector.name in libraries.TABLE:
            libraries.check(connector)
        elif connector.name not in (None, *_BUILT_IN):
            raise StartError(f"The native runtime has no connector named {connector.name}.")
        elif connector.name == native_connectors.SHARED_MEMORY and not _HAS_SHARED_MEMORY:
            raise StartError(
                f"{connector.name} needs Linux. Name no connector, or use {native_connectors.TCP}."
            )


async def dial(
    address: Address, membership: handshake.Membership, stage_id: int, connector: wiring.EdgeConnector
) -> Connection:
    """Return a connection to the stage at `address`. Every failure is an OSError.

    If the connector has no name, it uses shared memory inside one pod, and TCP between pods.
    """
    if connector.name:
        return await _dial(address, membership, stage_id, connector)
    try:
        connection = await _dial(address, membership, stage_id, _SHARED_MEMORY)
        pod = "this"
    except _OtherPodError:
        connection = await _dial(address, membership, stage_id, _TCP)
        pod = "another"
    logger.info(
        "Stage %d at %s:%d is in %s pod, so it gets %s", stage_id, *address, pod, connection.connector
    )
    return connection


async def _dial(
    address: Address, membership: handshake.Membership, stage_id: int, connector: wiring.EdgeConnector
) -> Connection:
    async def negotiate(peer: HandshakeSocket) -> Connection | str:
        """Return the connection, or the name of the Unix socket to which the listener redirects us."""
        with negotiation.closed_on_failure(peer.socket):
            async with _timeout(DIAL_SECONDS):
                await handshake.as_dialer(peer, peer, membership, stage_id)
            async with _timeout(DIAL_SECONDS if connector.name in _BUILT_IN else _NEGOTIATION_SECONDS):
                peer.send(ConnectRequest(str(connector.name), connector.settings))
                reply = await peer.receive(ConnectReply)
                if reply.error:
                    raise handshake.HandshakeError(reply.error)
                if reply.unix_address is None:
                    new_transport = await _transport_factory(connector, peer)
                    return _connection(peer, new_transport, f"stage {stage_id} at {address.host}", stage_id)
        peer.socket.close()
        return reply.unix_address

    async with _timeout(DIAL_SECONDS):
        tcp_peer = await negotiation.connect(address)
    outcome = await negotiate(tcp_peer)
    if isinstance(outcome, Connection):
        return outcome
    try:
        unix_peer = await negotiation.connect(outcome)
    except (ConnectionRefusedError, FileNotFoundError):
        raise _OtherPodError(
            f"{native_connectors.SHARED_MEMORY} cannot reach stage {stage_id} at {address.host}, which is in "
            "another pod; name no connector on this edge, or keep both stages in one pod"
        ) from None
    outcome = await negotiate(unix_peer)
    if not isinstance(outcome, Connection):
        raise handshake.HandshakeError("the peer redirected the connection twice")
    return outcome


@contextlib.asynccontextmanager
async def _timeout(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TimeoutError(f"it did not respond within {seconds:g} s") from None


async def _transport_factory(connector: wiring.EdgeConnector, peer: HandshakeSocket) -> _TransportFactory:
    if connector.name in _BUILT_IN:
        return _BUILT_IN[connector.name]
    own_host = peer.socket.getsockname()[0]
    library, area = await asyncio.to_thread(libraries.prepare, connector, own_host)
    return lambda io: staging.StagingTransport(io, library, area)


def _connection(
    peer: HandshakeSocket, new_transport: _TransportFactory, name: str, target: int
) -> Connection:
    io = SocketIO(peer.socket)
    return Connection(io, new_transport(io), name, target)


@contextlib.asynccontextmanager
async def listening(
    address: Address,
    membership: handshake.Membership,
    stage_id: int,
    connectors: Iterable[wiring.EdgeConnector],
    accept: Callable[[Connection], object],
) -> AsyncIterator[int]:
    """Listen while the block runs, and yield the port. `accept` is called with each new connection.

    A peer may use TCP, shared memory, or one of `connectors`.
    """
    acceptor = _Acceptor(membership, stage_id, [_TCP, _SHARED_MEMORY, *connectors], accept)
    with contextlib.ExitStack() as stack:
        tcp_listener = stack.enter_context(
            socket.create_server(address, family=negotiation.family_of(address))
        )
        try:
            acceptor.listen_on(tcp_listener)
            if _HAS_SHARED_MEMORY:
                unix_listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                unix_listener.bind(f"\0{acceptor.unix_address}")
                acceptor.listen_on(unix_listener)
            yield tcp_listener.getsockname()[1]
        finally:
            await acceptor.close()


@dataclass
class _Acceptor:
    """Accepts sockets, authenticates their peers, and agrees on a connector with each."""

    membership: handshake.Membership
    stage_id: int
    connectors: list[wiring.EdgeConnector]
    accept: Callable[[Connection], object]
    unix_address: str = field(default_factory=lambda: f"omnistage/{secrets.token_hex(16)}")
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def listen_on(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        listener.listen(socket.SOMAXCONN)
        self._spawn(self._accept_sockets(listener))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept_sockets(self, listener: socket.socket) -> None:
        while True:
            try:
                sock, origin = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                logger.warning("Cannot accept a connection: %r", error)
                await asyncio.sleep(1)
            else:
                self._spawn(self._negotiate(sock, origin[0] if origin else "this pod"))

    async def _negotiate(self, sock: socket.socket, origin: str) -> None:
        try:
            with negotiation.closed_on_failure(sock):
                peer = HandshakeSocket(sock)
                async with asyncio.timeout(_HANDSHAKE_SECONDS):
                    await handshake.as_listener(peer, peer, self.membership, self.stage_id)
                async with asyncio.timeout(_NEGOTIATION_SECONDS):
                    request = await peer.receive(ConnectRequest)
                    await self._reply(peer, request, origin)
        except OSError as error:
            logger.warning("Rejected a peer in %s: %r", origin, error)

    async def _reply(self, peer: HandshakeSocket, request: ConnectRequest, origin: str) -> None:
        connector = wiring.EdgeConnector(name=request.connector, settings=request.settings)
        if connector == _SHARED_MEMORY and peer.socket.family != socket.AF_UNIX:
            peer.send(ConnectReply(unix_address=self.unix_address))
            peer.socket.close()
            return
        try:
            if connector not in self.connectors:
                raise ConnectionError("no edge into it has that connector with those settings")
            new_transport = await _transport_factory(connector, peer)
        except OSError as error:
            peer.send(ConnectReply(error=f"stage {self.stage_id} cannot use {connector.name}: {error}"))
            raise
        peer.send(ConnectReply())
        self.accept(_connection(peer, new_transport, f"a peer in {origin}", GATEWAY))
