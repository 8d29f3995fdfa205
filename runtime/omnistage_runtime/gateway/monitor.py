"""A gateway's second port, for the operator, Prometheus and the liveness probe.

It asks for no key, and serves until the end of a drain.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterable

import prometheus_client
from aiohttp import web

from omnistage_api import load
from omnistage_runtime.gateway import reachability, replies


@contextlib.asynccontextmanager
async def serving(
    listener: socket.socket | None,
    report: Callable[[], load.GatewayLoad],
    tracker: reachability.Tracker,
    page: Callable[[], bytes],
    more: Iterable[web.RouteDef] = (),
) -> AsyncIterator[None]:
    """Serve `/load`, `/metrics` and `more` on the listener, if there is one, while the block runs."""

    async def loaded(_: web.Request) -> web.Response:
        figures = report().model_copy(update={"reachability": tracker.report()})
        return web.json_response(text=figures.model_dump_json())

    async def metrics(_: web.Request) -> web.Response:
        return metrics_response(page())

    if listener is None:
        yield
        return
    app = web.Application()
    app.add_routes([web.get(load.PATH, loaded), web.get("/metrics", metrics), *more])
    runner = web.AppRunner(
        app, access_log=None, keepalive_timeout=replies.KEEP_ALIVE_SECONDS, shutdown_timeout=0.1
    )
    await runner.setup()
    tracking = asyncio.create_task(tracker.run())
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        tracking.cancel()
        await runner.cleanup()


def metrics_response(page: bytes) -> web.Response:
    return web.Response(body=page, headers={"Content-Type": prometheus_client.CONTENT_TYPE_LATEST})
