"""The HTTP server for probes, metrics and load reports, in stages, gateways and the members of cells.

It runs on its caller's event loop, so a blocked loop fails the probes. It needs only aiohttp and
prometheus_client, because it also runs inside vLLM-Omni's image.
"""

import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import TypeAlias

import prometheus_client
from aiohttp import web

Handler: TypeAlias = Callable[[web.Request], Awaitable[web.Response]]

HEALTHY = "ok"
IDLE_CONNECTION_SECONDS = 75
"""A connection is closed when it has sent no complete request for this long."""

_METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SHUTDOWN_SECONDS = 0.1


@contextlib.asynccontextmanager
async def serving(
    address: tuple[str, int] | socket.socket, routes: Mapping[str, Handler]
) -> AsyncIterator[int]:
    """Serve GET and HEAD on the paths of `routes` while the block runs, and yield the port.

    `address` is a host and a port, or a listening socket. Raises OSError if the port cannot be bound.
    """
    app = web.Application()
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(
        app, access_log=None, keepalive_timeout=IDLE_CONNECTION_SECONDS, shutdown_timeout=_SHUTDOWN_SECONDS
    )
    await runner.setup()
    try:
        if isinstance(address, socket.socket):
            await web.SockSite(runner, address).start()
        else:
            await web.TCPSite(runner, *address).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def always_healthy(_: web.Request) -> web.Response:
    """Handle a probe that only checks that the event loop is running."""
    return probe_response(HEALTHY)


def probe_response(state: str) -> web.Response:
    """Return `{"status": state}`, with HTTP 200 if the state is HEALTHY and 503 otherwise."""
    status = HTTPStatus.OK if state == HEALTHY else HTTPStatus.SERVICE_UNAVAILABLE
    return web.json_response({"status": state}, status=status)


def metrics_response(page: bytes | None = None) -> web.Response:
    """Return a page in Prometheus's text format. The default is the page of the process's own registry."""
    if page is None:
        page = prometheus_client.generate_latest()
    return web.Response(body=page, headers={"Content-Type": _METRICS_CONTENT_TYPE})
