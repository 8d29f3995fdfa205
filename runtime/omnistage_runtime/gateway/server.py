"""Serves a gateway's API port and admin port, in a pod or under `omnistage run`, and drains them."""

import asyncio
import contextlib
import socket

from omnistage_runtime.gateway import admin, app, drain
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
    """Serve until cancelled, and then give the requests in flight `drain_seconds` to finish."""
    admission = AdmissionController(options)
    server = HttpServer(app.create(backend, options, admission), options.max_requests)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(backend.running())
        if admin_listener is not None:
            await stack.enter_async_context(admin.serving(admin_listener, backend, admission, watcher))
        await server.start(listener)
        try:
            await asyncio.Future()
        finally:
            await _stop(server, admission, drain_seconds, options.linger_seconds)


async def _stop(server: HttpServer, admission: AdmissionController, seconds: float, linger: float) -> None:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    try:
        await drain.wait(
            admission,
            seconds,
            linger,
            stop_listening=server.stop_listening,
            connection_count=server.connection_count,
        )
    except asyncio.CancelledError:
        await server.close(0)
        raise
    # The end of a response may still be on its way to a slow client.
    await server.close(max(deadline - clock(), drain.FLUSH_SECONDS))
