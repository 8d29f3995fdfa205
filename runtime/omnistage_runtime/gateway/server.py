"""Serves either gateway's API and monitor ports, in a pod or beside local stages, and drains them."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

from omnistage_runtime.gateway import admin, app, drain, reachability
from omnistage_runtime.gateway.common import discovery
from omnistage_runtime.gateway.common.admission import AdmissionController
from omnistage_runtime.gateway.common.backend import GatewayBackend
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http.http_server import HttpServer


async def serve(
    backend: GatewayBackend,
    options: GatewayOptions,
    listener: socket.socket,
    drain_seconds: float = 1,
    admin_listener: socket.socket | None = None,
    watcher: discovery.EndpointSliceWatcher | None = None,
) -> None:
    """Serve until cancelled, and then give open requests `drain_seconds` to finish."""
    admission = AdmissionController(options)
    server = HttpServer(app.create(backend, options, admission), options.max_requests)
    async with backend.running(), _monitoring(backend, admission, admin_listener, watcher):
        await server.start(listener)
        try:
            await asyncio.Future()
        finally:
            await _stop(server, admission, drain_seconds, options.linger_seconds)


async def _stop(server: HttpServer, admission: AdmissionController, seconds: float, linger: float) -> None:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    try:
        await drain.wait(admission, seconds, linger, server.stop_listening, server.connection_count)
    except asyncio.CancelledError:
        await server.close(0)
        raise
    # The end of a response may still be on its way to a slow client.
    await server.close(max(deadline - clock(), drain.FLUSH_SECONDS))


@contextlib.asynccontextmanager
async def _monitoring(
    backend: GatewayBackend,
    admission: AdmissionController,
    listener: socket.socket | None,
    watcher: discovery.EndpointSliceWatcher | None,
) -> AsyncIterator[None]:
    """Serve the monitor port, if there is one, while the block runs."""
    if listener is None:
        yield
        return
    tracker = reachability.ReachabilityTracker(backend.faults, watcher)
    server = HttpServer(admin.create(backend, admission, tracker))
    await server.start(listener)
    tracking = asyncio.create_task(tracker.run())
    try:
        yield
    finally:
        tracking.cancel()
        await server.close(0)
