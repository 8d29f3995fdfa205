"""The HTTP server for probes, metrics and load reports, in stages, gateways and the members of cells.

It runs on its caller's event loop, so a blocked loop fails the probes. It needs only aiohttp and
prometheus_client, because it also runs inside vLLM-Omni's image.
"""

import asyncio
import contextlib
import functools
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
MAX_CONNECTIONS = 256
"""Beyond this limit, a new connection closes the oldest one. This bounds memory, as the port needs no key."""

_MAX_HEADERS = 32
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
        app,
        access_log=None,
        keepalive_timeout=IDLE_CONNECTION_SECONDS,
        max_headers=_MAX_HEADERS,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    try:
        assert runner.server
        accept = functools.partial(_accept, runner.server)
        loop = asyncio.get_running_loop()
        if isinstance(address, socket.socket):
            listener = await loop.create_server(accept, sock=address)
        else:
            listener = await loop.create_server(accept, *address)
        with contextlib.closing(listener):
            yield listener.sockets[0].getsockname()[1]
    finally:
        await runner.cleanup()


def _accept(server: web.Server) -> asyncio.Protocol:
    """Return the protocol for a new connection, and close the oldest connections beyond the limit."""
    for oldest in server.connections[: 1 - MAX_CONNECTIONS]:
        oldest.force_close()
    return server()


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
