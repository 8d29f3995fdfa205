"""The routes of a stage's HTTP port: its probe, its metrics and its load report."""

from aiohttp import web

from omnistage_api.contract import load
from omnistage_runtime.process import admin_server
from omnistage_runtime.stage.load_monitor import LoadMonitor


def routes(monitor: LoadMonitor) -> dict[str, admin_server.Handler]:
    async def report_metrics(_: web.Request) -> web.Response:
        return admin_server.metrics_response()

    async def report_load(_: web.Request) -> web.Response:
        return web.json_response(text=monitor.load().model_dump_json())

    return {"/health": admin_server.always_healthy, "/metrics": report_metrics, load.PATH: report_load}
