"""A replica's probes and metrics. They are served from its own event loop, so a blocked loop fails them."""

import contextlib
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

import prometheus_client
from aiohttp import web

from omnistage_operator.controller import metrics


@contextlib.asynccontextmanager
async def serving(port: int | None, work: metrics.Work, leads: Callable[[], bool]) -> AsyncIterator[None]:
    """A follower is healthy, and so is a leader that cannot reach the API server: no restart would help."""
    present = prometheus_client.CollectorRegistry()
    present.register(metrics.Present(work, leads))

    async def health(_: web.Request) -> web.Response:
        if work.is_stuck:
            return web.json_response({"status": "stuck"}, status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.json_response({"status": "leading" if leads() else "following"})

    async def scrape(_: web.Request) -> web.Response:
        page = prometheus_client.generate_latest() + prometheus_client.generate_latest(present)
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
