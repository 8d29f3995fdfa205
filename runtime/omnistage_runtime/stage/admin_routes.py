"""A stage's HTTP port. It is served by the stage's own event loop, so that a blocked loop fails the probes.

It answers until the end of a drain: a failed liveness probe would cut that short.
"""

import contextlib
from collections.abc import AsyncIterator

import prometheus_client
from aiohttp import web

from omnistage_api.contract import load
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.stage.load_monitor import LoadMonitor


@contextlib.asynccontextmanager
async def serving(address: Address, vitals: LoadMonitor) -> AsyncIterator[int]:
    """Gives the port."""

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    async def figures(_: web.Request) -> web.Response:
        return web.json_response(text=vitals.load().model_dump_json())

    application = web.Application()
    application.add_routes(
        [web.get("/health", health), web.get("/metrics", metrics), web.get(load.PATH, figures)]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
