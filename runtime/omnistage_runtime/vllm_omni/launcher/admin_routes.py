"""A member's probes, metrics and load. Upstream's headless commands have none, and its head too few."""

import contextlib
import shutil
from collections.abc import AsyncIterator
from http import HTTPStatus

import aiohttp
import prometheus_client
from aiohttp import web

from omnistage_api.contract import load
from omnistage_api.contract.cell_member import STATUS_PORT
from omnistage_runtime.process import dev_shm
from omnistage_runtime.vllm_omni import credentials
from omnistage_runtime.vllm_omni.launcher.cell_state import CellState
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.monitor import MemberMonitor

METRICS_SECONDS = 10


@contextlib.asynccontextmanager
async def serving(env: LaunchEnv, cell: CellState, monitor: MemberMonitor) -> AsyncIterator[None]:
    registry = _registry(cell)
    gateways = credentials.GatewayCredentials(env.token_file)

    async def health(_: web.Request) -> web.Response:
        if cell.ready:
            return web.json_response({"status": "ok"})
        state = "stopping" if cell.stopping else "unhealthy" if cell.was_ready else "starting"
        return web.json_response({"status": state}, status=HTTPStatus.SERVICE_UNAVAILABLE)

    async def live(_: web.Request) -> web.Response:
        """A launcher exits by itself when anything under it fails, so it need only be answering."""
        return web.json_response({"status": "ok"})

    async def metrics(_: web.Request) -> web.Response:
        theirs = await _upstream_s_metrics(env) if cell.is_head and cell.own.serves else b""
        body = theirs + prometheus_client.generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def cell_load(request: web.Request) -> web.Response:
        """It needs no credential. A gateway sends its own, to learn with no traffic whether that is valid."""
        shown = request.headers.get(credentials.HEADER)
        if shown is not None and not gateways.accepts(env.host, shown):
            raise web.HTTPUnauthorized(headers={credentials.REJECTED_HEADER: "true"})
        if (found := monitor.load()) is None:
            raise web.HTTPServiceUnavailable(text="Only the head of a cell that has started knows its load.")
        return web.json_response(text=found.model_dump_json())

    app = web.Application()
    app.router.add_get(load.PATH, cell_load)
    app.add_routes([web.get("/health", health), web.get("/live", live), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, env.host, STATUS_PORT).start()
        yield
    finally:
        await runner.cleanup()


def _registry(cell: CellState) -> prometheus_client.CollectorRegistry:
    registry = prometheus_client.CollectorRegistry()
    gauges = (
        ("omnistage_cell_ready", "Whether this pod's whole cell serves.", lambda: float(cell.ready)),
        (
            "omnistage_shared_memory_bytes",
            "What this pod's /dev/shm holds.",
            lambda: float(shutil.disk_usage(dev_shm.FOLDER).used),
        ),
    )
    for name, meaning, read in gauges:
        prometheus_client.Gauge(name, meaning, registry=registry).set_function(read)
    return registry


async def _upstream_s_metrics(env: LaunchEnv) -> bytes:
    try:
        async with aiohttp.request(
            "GET",
            f"{env.api_url}/metrics",
            headers=credentials.admin_headers(env.admin_header_file),
            raise_for_status=True,
            timeout=aiohttp.ClientTimeout(total=METRICS_SECONDS),
        ) as response:
            return await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise web.HTTPBadGateway(text=f"vLLM-Omni's metrics cannot be read: {error!r}") from None
