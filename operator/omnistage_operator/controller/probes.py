"""Serves `/healthz` and `/metrics` from the operator's main event loop, so a blocked loop fails the probe."""

import contextlib
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

import prometheus_client
from aiohttp import web

from omnistage_operator.controller import metrics


@contextlib.asynccontextmanager
async def serving(
    port: int | None, controller: metrics.ControllerState, is_leader: Callable[[], bool]
) -> AsyncIterator[None]:
    """Serve on `port`, if there is one, while in this context.

    A follower is healthy. So is a leader that cannot reach the API server, because no restart would help it.
    """
    gauges = prometheus_client.CollectorRegistry()
    gauges.register(metrics.StateCollector(controller, is_leader))

    async def health(_: web.Request) -> web.Response:
        if controller.is_stuck:
            return web.json_response({"status": "stuck"}, status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.json_response({"status": "leading" if is_leader() else "following"})

    async def scrape(_: web.Request) -> web.Response:
        page = prometheus_client.generate_latest() + prometheus_client.generate_latest(gauges)
        return web.Response(body=page, headers={"Content-Type": prometheus_client.CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/metrics", scrape)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        if port:
            await web.TCPSite(runner, port=port).start()
        yield
    finally:
        await runner.cleanup()
