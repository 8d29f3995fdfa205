"""Runs one replica of the operator: it follows until it has the Lease, and leads until it stops."""

import asyncio
import logging
import secrets
import signal
import socket

from omnistage_operator.controller import api_client, cluster_setup, probes
from omnistage_operator.controller.leader import Leader
from omnistage_operator.controller.leader_election import Lease
from omnistage_operator.settings import Settings

logger = logging.getLogger(__name__)

_ALONE = (
    "Running with no Lease, so no other operator may run in this cluster. To share the Lease of an"
    " installed one, pass --lease-namespace."
)


async def run(settings: Settings, health_port: int | None) -> None:
    """Until SIGTERM or SIGINT. Raises ApiError if it cannot start, and a LostError in a group if deposed."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with api_client.connect() as connection:
        # A replica that could never lead must not turn ready, and so take the place of one that can.
        await anext(connection.list_objects("OmniPipeline"), None)
        if home := settings.operator.namespace:
            await _share(connection, settings, home, stopping, health_port)
        else:
            await cluster_setup.provide_gateway_role(connection)
            await _run_alone(connection, settings, stopping, health_port)


async def _share(
    connection: api_client.ApiClient, settings: Settings, home: str, stopping: asyncio.Event, port: int | None
) -> None:
    # With the suffix, a container that restarts does not take its forerunner's term for its own.
    identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
    lease = Lease(connection, home, identity, settings.operator.lease_seconds)
    await lease.read()
    leader = Leader(connection.with_write_permit(lease.permit), settings, stopping.set)

    async def campaign() -> None:
        logger.info("Following as %s", identity)
        await lease.acquire()
        logger.info("Leading as %s", identity)
        async with asyncio.TaskGroup() as term:
            term.create_task(lease.keep())
            term.create_task(leader.run())

    async with probes.serving(port, leader.controller, lambda: lease.held), asyncio.TaskGroup() as tasks:
        working = tasks.create_task(campaign())
        await stopping.wait()
        await lease.resign()
        working.cancel()
    await lease.release()


async def _run_alone(
    connection: api_client.ApiClient, settings: Settings, stopping: asyncio.Event, port: int | None
) -> None:
    logger.warning(_ALONE)
    leader = Leader(connection, settings, stopping.set)
    async with probes.serving(port, leader.controller, lambda: True), asyncio.TaskGroup() as tasks:
        working = tasks.create_task(leader.run())
        await stopping.wait()
        working.cancel()
