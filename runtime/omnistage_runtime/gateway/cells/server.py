"""Runs the proxy's HTTP server, and drains it."""

import asyncio
import logging
import socket

from aiohttp import http_exceptions, web

from omnistage_api import wiring
from omnistage_runtime.gateway import discovery, drain, monitor, replies
from omnistage_runtime.gateway.cells import app, connections, loads, reachability
from omnistage_runtime.gateway.cells.fleet import Fleet
from omnistage_runtime.gateway.door import Door
from omnistage_runtime.gateway.options import Options
from omnistage_runtime.gateway.reachability import Tracker

logger = logging.getLogger(__name__)

_BACKLOG = 2048
_CLOSING_SECONDS = 0.25


def _unquoted(record: logging.LogRecord) -> bool:
    """aiohttp quotes a header that it cannot parse, such as one whose key has a carriage return."""
    if record.exc_info and isinstance(record.exc_info[1], http_exceptions.HttpProcessingError):
        record.msg, record.args, record.exc_info = "A request was not valid HTTP", None, None
    return True


logger.addFilter(_unquoted)


async def serve_until_cancelled(
    graph: wiring.Graph,
    fleet: Fleet,
    options: Options,
    listener: socket.socket,
    drain_seconds: float = 1,
    monitored: socket.socket | None = None,
    watcher: discovery.Watcher | None = None,
) -> None:
    """Serve. Once cancelled, give open requests `drain_seconds` to finish."""
    door = Door(options)
    runner = web.AppRunner(
        app.create(graph, fleet, door, options),
        logger=logger,
        access_log=None,
        handler_cancellation=True,
        auto_decompress=False,
        read_bufsize=connections.BUFFER_BYTES,
        max_field_size=connections.MAX_HEADER_BYTES,
        keepalive_timeout=replies.KEEP_ALIVE_SECONDS,
        shutdown_timeout=_CLOSING_SECONDS,
    )
    await runner.setup()
    handlers = runner.server
    assert handlers is not None
    async with (
        loads.following(fleet),
        monitor.serving(
            monitored,
            lambda: door.load(fleet.wanted()),
            Tracker(lambda: reachability.check(fleet), watcher),
            lambda: app.page(fleet),
            [app.cell_metrics(fleet)],
        ),
    ):
        server = await asyncio.get_running_loop().create_server(handlers, sock=listener, backlog=_BACKLOG)
        try:
            await asyncio.Future()
        finally:
            # aiohttp's own wait stops reading, which would stall uploads and WebSockets.
            linger = options.linger_seconds
            await drain.wait(door, drain_seconds, linger, server.close, lambda: len(handlers.connections))
            await runner.cleanup()
