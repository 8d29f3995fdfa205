"""Links over TCP."""

import asyncio
import logging
import socket
from collections.abc import Callable

from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.link import Link
from omnistage_runtime.connectors.messages import Address

logger = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_READ_AHEAD_BYTES = 1 << 20
# A peer whose node has vanished sends no reset. With these, the kernel gives up on it in about 20 s.
_DEAD_PEER_OPTIONS = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 20_000}


async def dial(address: Address, membership: handshake.Membership, stage_id: int) -> Link:
    """A link to the stage at `address`. Every failure is an OSError."""
    async with asyncio.timeout(_HANDSHAKE_SECONDS):
        reader, writer = await asyncio.open_connection(*address, limit=_READ_AHEAD_BYTES)
        try:
            await handshake.as_dialer(reader, writer, membership, stage_id)
        except BaseException as error:
            writer.close()
            if isinstance(error, asyncio.IncompleteReadError):
                raise handshake.HandshakeError("the peer hung up during the handshake") from None
            raise
    return _link(reader, writer)


async def listen(
    address: Address, membership: handshake.Membership, stage_id: int, accept: Callable[[Link], object]
) -> asyncio.Server:
    """Call `accept` with each peer that passes the handshake."""

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                await handshake.as_listener(reader, writer, membership, stage_id)
        except (OSError, asyncio.IncompleteReadError) as error:
            logger.warning("Refused %s: %r", writer.get_extra_info("peername"), error)
            writer.close()
        else:
            accept(_link(reader, writer))

    return await asyncio.start_server(greet, *address, limit=_READ_AHEAD_BYTES)


def _link(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Link:
    if not writer.is_closing():
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _DEAD_PEER_OPTIONS.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return Link(reader, writer)
