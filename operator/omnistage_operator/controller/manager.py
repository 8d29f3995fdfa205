"""Runs one replica of the operator: it follows until it has the Lease, and then leads until it stops."""

import asyncio
import logging
import secrets
import signal
import socket

from omnistage_operator.controller import api_client, cluster_setup, probes
from omnistage_operator.controller.api_client import ApiClient
from omnistage_operator.controller.leader import Leader
from omnistage_operator.controller.leader_election import Lease
from omnistage_operator.settings import Settings

logger = logging.getLogger(__name__)

_NO_LEASE_WARNING = (
    "Running with no Lease, so no other operator may run in this cluster. To share the Lease of an"
    " installed one, pass --lease-namespace."
)


async def run(settings: Settings, health_port: int | None) -> None:
    """Run the operator until SIGTERM or SIGINT.

    Raise ApiError if it cannot start, and an ExceptionGroup with a LeaseLostError if it loses the Lease.
    """
    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    async with api_client.connect() as api:
        # A replica that could never lead must not turn ready, and so take the place of one that can.
        await anext(api.list_objects("OmniPipeline"), None)
        if lease_namespace := settings.operator.namespace:
            await _run_with_election(api, settings, lease_namespace, stopping, health_port)
        else:
            await cluster_setup.ensure_gateway_role(api)
            await _run_alone(api, settings, stopping, health_port)


async def _run_with_election(
    api: ApiClient, settings: Settings, lease_namespace: str, stopping: asyncio.Event, port: int | None
) -> None:
    # With the suffix, a container that restarts does not take the previous container's Lease for its own.
    identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
    lease = Lease(api, lease_namespace, identity, settings.operator.lease_seconds)
    await lease.read()
    leader = Leader(api.with_write_permit(lease.permit), settings)

    async def follow_then_lead() -> None:
        logger.info("Following as %s", identity)
        await lease.acquire()
        logger.info("Leading as %s", identity)
        async with asyncio.TaskGroup() as term:
            term.create_task(lease.keep())
            term.create_task(leader.run())

    async with probes.serving(port, leader.controller, lambda: lease.held), asyncio.TaskGroup() as tasks:
        working = tasks.create_task(follow_then_lead())
        await stopping.wait()
        await lease.resign()
        working.cancel()
    await lease.release()


async def _run_alone(api: ApiClient, settings: Settings, stopping: asyncio.Event, port: int | None) -> None:
    logger.warning(_NO_LEASE_WARNING)
    leader = Leader(api, settings)
    async with probes.serving(port, leader.controller, lambda: True), asyncio.TaskGroup() as tasks:
        working = tasks.create_task(leader.run())
        await stopping.wait()
        working.cancel()
