"""Runs the proxy's HTTP server, and drains it."""

import asyncio
import contextlib
import socket

from aiohttp import web
from aiohttp.typedefs import Handler

from omnistage_api import wiring
from omnistage_runtime.gateway import replies
from omnistage_runtime.gateway.cells import app, connections
from omnistage_runtime.gateway.cells.fleet import Fleet

_BACKLOG = 2048
_LAST_SECONDS = 0.25


class _Drain:
    """Waits for open requests. aiohttp's own wait stops reading, which would stall uploads and WebSockets."""

    def __init__(self) -> None:
        self._open, self._begun, self._idle = 0, False, asyncio.Event()

    @web.middleware
    async def watch(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._open += 1
        self._idle.clear()
        try:
            response = await handler(request)
            if self._begun:
                response.force_close()
            # The last of an answer may wait for a slow client too.
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
            return response
        finally:
            self._open -= 1
            if not self._open:
                self._idle.set()

    async def wait(self, seconds: float) -> None:
        self._begun = True
        if self._open:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), seconds)


async def serve_until_cancelled(
    graph: wiring.Graph, fleet: Fleet, listener: socket.socket, drain_seconds: float = 1
) -> None:
    """Serve. Once cancelled, take no new connection, and give open requests `drain_seconds` to finish."""
    application, drain = app.create(graph, fleet), _Drain()
    application.middlewares.insert(0, drain.watch)
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        auto_decompress=False,
        read_bufsize=connections.BUFFER_BYTES,
        max_field_size=connections.MAX_HEADER_BYTES,
        keepalive_timeout=replies.KEEP_ALIVE_SECONDS,
        shutdown_timeout=_LAST_SECONDS,
    )
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=_BACKLOG)
    await site.start()
    try:
        await asyncio.Future()
    finally:
        await site.stop()
        await drain.wait(drain_seconds)
        await runner.cleanup()
