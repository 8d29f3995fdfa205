"""Where links come from: the one place in which a connector's name turns into a transport.

Every link starts as a TCP call. A caller that wants shared memory is told the listener's door: a Unix socket
with an abstract name, which exists only in the listener's network namespace. To reach it is to be in its pod.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass, field

from omnistage_api import wiring
from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import (
    handshake,
    libraries,
    negotiation,
    shared_memory,
    staging,
    tcp,
    tensor_transport,
)
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.messages import GATEWAY, Address
from omnistage_runtime.connectors.socket_io import SocketIO
from omnistage_runtime.errors import StartError

logger = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
# A frozen peer's kernel still takes the call, and a request may be waiting for the outcome.
DIAL_SECONDS = 5
# A library starts with its first link.
_CHOICE_SECONDS = 60
_HAS_SHARED_MEMORY = sys.platform == "linux"

_TCP = wiring.EdgeConnector(name=native_connectors.TCP)
_SHARED_MEMORY = wiring.EdgeConnector(name=native_connectors.SHARED_MEMORY)
_BUILT_IN: dict[str | None, Callable[[SocketIO], tensor_transport.TensorTransport]] = {
    native_connectors.TCP: tcp.TcpTransport,
    native_connectors.SHARED_MEMORY: shared_memory.SharedMemoryTransport,
}


class _ElsewhereError(ConnectionError):
    """The listener is in another pod."""


def check(connectors: Iterable[wiring.EdgeConnector]) -> None:
    """Raise StartError if this process cannot use one of them. It is called before the model loads."""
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
    """A link to the stage at `address`. Every failure is an OSError."""
    if connector.name:
        return await _dial(address, membership, stage_id, connector)
    try:
        connection, where = await _dial(address, membership, stage_id, _SHARED_MEMORY), "this"
    except _ElsewhereError:
        connection, where = await _dial(address, membership, stage_id, _TCP), "another"
    logger.info(
        "Stage %d at %s:%d is in %s pod, so it gets %s", stage_id, *address, where, connection.connector
    )
    return connection


async def _dial(
    address: Address, membership: handshake.Membership, stage_id: int, connector: wiring.EdgeConnector
) -> Connection:
    async def ask(call: negotiation.HandshakeSocket) -> Connection | str:
        with negotiation.closed_on_failure(call.socket):
            async with _within(DIAL_SECONDS):
                await handshake.as_dialer(call, call, membership, stage_id)
            async with _within(DIAL_SECONDS if connector.name in _BUILT_IN else _CHOICE_SECONDS):
                call.send(negotiation.ConnectRequest(str(connector.name), connector.settings))
                answer = await call.receive(negotiation.ConnectReply)
                if answer.error:
                    raise handshake.HandshakeError(answer.error)
                if answer.unix_address is None:
                    carrier = await _carrier(connector, call)
                    return _link(call, carrier, f"stage {stage_id} at {address.host}", stage_id)
        call.socket.close()
        return answer.unix_address

    async with _within(DIAL_SECONDS):
        call = await negotiation.connect(address)
    if isinstance(outcome := await ask(call), Connection):
        return outcome
    try:
        call = await negotiation.connect(outcome)
    except (ConnectionRefusedError, FileNotFoundError):
        raise _ElsewhereError(
            f"{native_connectors.SHARED_MEMORY} cannot reach stage {stage_id} at {address.host}, which is in "
            "another pod; name no connector on this edge, or keep both stages in one pod"
        ) from None
    if not isinstance(outcome := await ask(call), Connection):
        raise handshake.HandshakeError("the peer's door led to another")
    return outcome


@contextlib.asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TimeoutError(f"it did not answer within {seconds:g} s") from None


async def _carrier(
    connector: wiring.EdgeConnector, call: negotiation.HandshakeSocket
) -> Callable[[SocketIO], tensor_transport.TensorTransport]:
    if connector.name in _BUILT_IN:
        return _BUILT_IN[connector.name]
    library, area = await asyncio.to_thread(libraries.prepare, connector, call.socket.getsockname()[0])
    return lambda wire: staging.StagingTransport(wire, library, area)


def _link(
    call: negotiation.HandshakeSocket,
    carrier: Callable[[SocketIO], tensor_transport.TensorTransport],
    peer: str,
    target: int,
) -> Connection:
    wire = SocketIO(call.socket)
    return Connection(wire, carrier(wire), peer, target)


@contextlib.asynccontextmanager
async def listening(
    address: Address,
    membership: handshake.Membership,
    stage_id: int,
    connectors: Iterable[wiring.EdgeConnector],
    accept: Callable[[Connection], object],
) -> AsyncIterator[int]:
    """Call `accept` with each gateway, and each feeder that comes by one of `connectors`. Gives the port."""
    reception = _Reception(membership, stage_id, [_TCP, _SHARED_MEMORY, *connectors], accept)
    with contextlib.ExitStack() as stack:
        front = stack.enter_context(socket.create_server(address, family=negotiation.family_of(address)))
        try:
            reception.attend(front)
            if _HAS_SHARED_MEMORY:
                door = stack.enter_context(socket.socket(socket.AF_UNIX))
                door.bind(f"\0{reception.unix_address}")
                reception.attend(door)
            yield front.getsockname()[1]
        finally:
            await reception.close()


@dataclass
class _Reception:
    membership: handshake.Membership
    stage_id: int
    connectors: list[wiring.EdgeConnector]
    accept: Callable[[Connection], object]
    unix_address: str = field(default_factory=lambda: f"omnistage/{secrets.token_hex(16)}")
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def attend(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        listener.listen(socket.SOMAXCONN)
        self._spawn(self._take_calls(listener))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _take_calls(self, listener: socket.socket) -> None:
        while True:
            try:
                sock, origin = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                logger.warning("Cannot take a call: %r", error)
                await asyncio.sleep(1)
            else:
                self._spawn(self._greet(sock, origin[0] if origin else "this pod"))

    async def _greet(self, sock: socket.socket, origin: str) -> None:
        try:
            with negotiation.closed_on_failure(sock):
                call = negotiation.HandshakeSocket(sock)
                async with asyncio.timeout(_HANDSHAKE_SECONDS):
                    await handshake.as_listener(call, call, self.membership, self.stage_id)
                async with asyncio.timeout(_CHOICE_SECONDS):
                    await self._answer(call, await call.receive(negotiation.ConnectRequest), origin)
        except OSError as error:
            logger.warning("Refused a peer in %s: %r", origin, error)

    async def _answer(
        self, call: negotiation.HandshakeSocket, wish: negotiation.ConnectRequest, origin: str
    ) -> None:
        connector = wiring.EdgeConnector(name=wish.connector, settings=wish.settings)
        if connector == _SHARED_MEMORY and call.socket.family != socket.AF_UNIX:
            call.send(negotiation.ConnectReply(unix_address=self.unix_address))
            call.socket.close()
            return
        try:
            if connector not in self.connectors:
                raise ConnectionError("no edge into it has that connector with those settings")
            carrier = await _carrier(connector, call)
        except OSError as error:
            call.send(negotiation.ConnectReply(f"stage {self.stage_id} cannot use {connector.name}: {error}"))
            raise
        call.send(negotiation.ConnectReply())
        self.accept(_link(call, carrier, f"a peer in {origin}", GATEWAY))
