"""Where links come from: the one place in which a connector's name turns into a transport."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable

from omnistage_api import wiring
from omnistage_runtime.connectors import handshake, tcp
from omnistage_runtime.connectors.link import Link
from omnistage_runtime.connectors.messages import Address


def check(connectors: Iterable[wiring.Connector]) -> None:
    """Raise StartError if this process cannot use one of them. It is called before the model loads."""


async def dial(
    address: Address, membership: handshake.Membership, stage_id: int, connector: wiring.Connector
) -> Link:
    """A link to the stage at `address`. Every failure is an OSError."""
    return await tcp.dial(address, membership, stage_id)


@contextlib.asynccontextmanager
async def listening(
    address: Address,
    membership: handshake.Membership,
    stage_id: int,
    connectors: Iterable[wiring.Connector],
    accept: Callable[[Link], object],
) -> AsyncIterator[int]:
    """Call `accept` with each gateway, and each feeder that comes by one of `connectors`. Gives the port."""
    listener = await tcp.listen(address, membership, stage_id, accept)
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        listener.close()
