"""The gateway's admin port, for the operator, Prometheus and the liveness probe.

It needs no API key, and is served until the end of the drain.
"""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncIterator

from aiohttp import web

from omnistage_api.contract import load
from omnistage_runtime.gateway.common.admission import AdmissionController
from omnistage_runtime.gateway.common.backend import GatewayBackend, MetricsPage
from omnistage_runtime.gateway.common.discovery import EndpointSliceWatcher
from omnistage_runtime.gateway.http import media_types
from omnistage_runtime.gateway.reachability import ReachabilityTracker
from omnistage_runtime.process import admin_server


@contextlib.asynccontextmanager
async def serving(
    listener: socket.socket,
    backend: GatewayBackend,
    admission: AdmissionController,
    watcher: EndpointSliceWatcher | None,
) -> AsyncIterator[None]:
    """Serve `/load`, `/metrics` and the backend's other metrics pages while the block runs."""
    tracker = ReachabilityTracker(backend.faults, watcher)

    async def report_load(_: web.Request) -> web.Response:
        report = admission.load(backend.wanted_stages()).model_copy(update={"reachability": tracker.report()})
        return web.Response(body=report.model_dump_json().encode(), content_type=media_types.JSON)

    routes: dict[str, admin_server.Handler] = {load.PATH: report_load}
    for path, render in backend.metrics_pages().items():
        routes[path] = functools.partial(_report_metrics, render)
    async with admin_server.serving(listener, routes):
        tracking = asyncio.create_task(tracker.run())
        try:
            yield
        finally:
            tracking.cancel()


async def _report_metrics(render: MetricsPage, _: web.Request) -> web.Response:
    return admin_server.metrics_response(await render())
