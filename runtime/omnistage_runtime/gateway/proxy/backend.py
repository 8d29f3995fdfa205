"""The gateway's backend for vLLM-Omni cells."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

import prometheus_client
from fastapi import FastAPI
from omnistage_runtime.gateway.proxy import cell_metrics, handlers, load_polling, reachability
from omnistage_runtime.gateway.proxy.pool import Fleet
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from omnistage_api import Json, wiring
from omnistage_api.contract.load import StageFault
from omnistage_runtime.gateway.common import models
from omnistage_runtime.gateway.common.backend import GatewayBackend
from omnistage_runtime.gateway.common.options import Options
from omnistage_runtime.gateway.http.response_writer import StreamErrorFormat

_READY = prometheus_client.Gauge("omnistage_cells_ready", "Cells that take new requests.")
_OPEN = prometheus_client.Gauge("omnistage_cell_requests_active", "Requests open in each cell.", ["cell"])


class CellBackend(GatewayBackend):
    """Proxies the allowed routes of vLLM-Omni to the cells."""

    stream_errors = StreamErrorFormat(named_event=True, always_reset=True)

    def __init__(self, graph: wiring.Graph, fleet: Fleet) -> None:
        self.graph = graph
        self._fleet = fleet

    def create_app(self, options: Options) -> FastAPI:
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.router.routes += handlers.allowed_routes(self._fleet, self.graph.keeps_voices, options)
        app.router.routes += self.monitor_routes()
        return app

    def model_card(self) -> Json:
        return models.card(self.graph)

    def health(self) -> tuple[Json, int]:
        count = len(self._fleet.ready())
        status, code = models.health(count > 0, self._fleet.asleep)
        return {"status": status, "cells": count}, code

    def has_been_ready(self) -> bool:
        return self._fleet.served.is_set()

    def wanted(self) -> list[int]:
        return self._fleet.wanted()

    async def faults(self) -> Mapping[int, StageFault]:
        return await reachability.check(self._fleet)

    def update_gauges(self) -> None:
        _READY.set(len(self._fleet.ready()))
        _OPEN.clear()
        for cell in self._fleet.cells.values():
            _OPEN.labels(cell.name).set(cell.open_requests)

    def monitor_routes(self) -> list[BaseRoute]:
        return [Route("/metrics/cells", self._cell_metrics)]

    def running(self) -> AbstractAsyncContextManager[None]:
        return load_polling.following(self._fleet)

    async def _cell_metrics(self, _: Request) -> Response:
        return Response(await cell_metrics.collect(self._fleet), media_type=cell_metrics.CONTENT_TYPE)
