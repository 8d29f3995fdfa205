"""The gateway's backend for vLLM-Omni cells."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

import prometheus_client
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from omnistage_api import Json, wiring
from omnistage_api.contract.load import StageFault
from omnistage_runtime.gateway.common import models
from omnistage_runtime.gateway.common.backend import GatewayBackend, MetricsPage
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http.response_writer import StreamErrorFormat
from omnistage_runtime.gateway.proxy import cell_metrics, handlers, load_polling, reachability
from omnistage_runtime.gateway.proxy.pool import CellPool

_READY = prometheus_client.Gauge("omnistage_cells_ready", "Cells that take new requests.")
_IN_FLIGHT = prometheus_client.Gauge(
    "omnistage_cell_requests_active", "Requests in flight in each cell.", ["cell"]
)


class CellBackend(GatewayBackend):
    """Proxies the allowed routes of vLLM-Omni to the cells."""

    stream_errors = StreamErrorFormat(named_event=True, always_reset=True)

    def __init__(self, graph: wiring.Graph, pool: CellPool) -> None:
        self.graph = graph
        self._pool = pool

    def create_app(self, options: GatewayOptions) -> FastAPI:
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.router.routes += handlers.allowed_routes(self._pool, self.graph.keeps_voices, options)
        app.router.routes.append(Route(cell_metrics.PATH, self._report_cell_metrics))
        return app

    def model_card(self) -> Json:
        return models.card(self.graph)

    def health(self) -> tuple[Json, int]:
        count = len(self._pool.ready())
        status, code = models.health(count > 0, self._pool.asleep)
        return {"status": status, "cells": count}, code

    def has_been_ready(self) -> bool:
        return self._pool.has_been_ready.is_set()

    def wanted_stages(self) -> list[int]:
        return self._pool.wanted_stages()

    async def faults(self) -> Mapping[int, StageFault]:
        return await reachability.check(self._pool)

    def update_gauges(self) -> None:
        _READY.set(len(self._pool.ready()))
        _IN_FLIGHT.clear()
        for cell in self._pool.cells.values():
            _IN_FLIGHT.labels(cell.name).set(cell.requests_in_flight)

    def metrics_pages(self) -> dict[str, MetricsPage]:
        return super().metrics_pages() | {cell_metrics.PATH: self._render_cell_metrics}

    def running(self) -> AbstractAsyncContextManager[None]:
        return load_polling.polling(self._pool)

    async def _render_cell_metrics(self) -> bytes:
        return (await cell_metrics.collect(self._pool)).encode()

    async def _report_cell_metrics(self, _: Request) -> Response:
        return Response(await self._render_cell_metrics(), media_type=cell_metrics.CONTENT_TYPE)
