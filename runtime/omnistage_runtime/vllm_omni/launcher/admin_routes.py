"""The probes, metrics and load endpoint of a member's pod.

vLLM-Omni's headless commands have no endpoint, and the head's /health does not cover the whole cell.
"""

import contextlib
from collections.abc import AsyncIterator

import aiohttp
import prometheus_client
from aiohttp import web

from omnistage_api.contract import load
from omnistage_api.contract.cell_member import STATUS_PORT
from omnistage_runtime.process import admin_server
from omnistage_runtime.process.metrics import register_dev_shm_gauge
from omnistage_runtime.vllm_omni import credentials
from omnistage_runtime.vllm_omni.launcher.cell_state import CellState
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.monitor import MemberMonitor

METRICS_TIMEOUT_SECONDS = 10


@contextlib.asynccontextmanager
async def serving(env: LaunchEnv, cell: CellState, monitor: MemberMonitor) -> AsyncIterator[None]:
    """Serve the routes on the pod's status port while the block runs."""
    registry = _registry(cell)
    gateways = credentials.GatewayCredentials(env.token_file)

    async def health(_: web.Request) -> web.Response:
        return admin_server.probe_response(_health_state(cell))

    async def metrics(_: web.Request) -> web.Response:
        server_metrics = await _api_server_metrics(env) if cell.is_head and cell.own.is_api_healthy else b""
        return admin_server.metrics_response(server_metrics + prometheus_client.generate_latest(registry))

    async def cell_load(request: web.Request) -> web.Response:
        # No credential is needed here. But a gateway sends its credential anyway, to learn whether the head
        # accepts it before any client's request arrives.
        presented = request.headers.get(credentials.HEADER)
        if presented is not None and not gateways.accepts(env.host, presented):
            raise web.HTTPUnauthorized(headers={credentials.REJECTED_HEADER: "true"})
        report = monitor.load()
        if report is None:
            raise web.HTTPServiceUnavailable(text="Only the head of a cell that has started knows its load.")
        return web.json_response(text=report.model_dump_json())

    routes: dict[str, admin_server.Handler] = {
        "/health": health,
        # A launcher exits by itself when one of its processes fails, so the liveness probe only checks that
        # it responds.
        "/live": admin_server.always_healthy,
        "/metrics": metrics,
        load.PATH: cell_load,
    }
    async with admin_server.serving((env.host, STATUS_PORT), routes):
        yield


def _health_state(cell: CellState) -> str:
    if cell.ready:
        return admin_server.HEALTHY
    if cell.stopping:
        return "stopping"
    return "unhealthy" if cell.was_ready else "starting"


def _registry(cell: CellState) -> prometheus_client.CollectorRegistry:
    registry = prometheus_client.CollectorRegistry()
    ready = prometheus_client.Gauge(
        "omnistage_cell_ready", "Whether this pod's whole cell is ready.", registry=registry
    )
    ready.set_function(lambda: float(cell.ready))
    register_dev_shm_gauge(registry)
    return registry


async def _api_server_metrics(env: LaunchEnv) -> bytes:
    try:
        async with aiohttp.request(
            "GET",
            f"{env.api_url}/metrics",
            headers=credentials.admin_headers(env.admin_header_file),
            raise_for_status=True,
            timeout=aiohttp.ClientTimeout(total=METRICS_TIMEOUT_SECONDS),
        ) as response:
            return await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise web.HTTPBadGateway(text=f"vLLM-Omni's metrics cannot be read: {error!r}") from None
