"""The gateway's routes: those that it answers itself, with or without a cell, and those that it passes on."""

import prometheus_client
from aiohttp import web

from omnistage_api import wiring
from omnistage_api.cells import routes
from omnistage_runtime.gateway import models, monitor
from omnistage_runtime.gateway.cells import entrance, proxy, scrape
from omnistage_runtime.gateway.cells.fleet import Fleet
from omnistage_runtime.gateway.door import Door
from omnistage_runtime.gateway.options import Options

_GRAPH = web.AppKey("graph", wiring.Graph)
_FLEET = web.AppKey("fleet", Fleet)

_READY = prometheus_client.Gauge("omnistage_cells_ready", "Cells that take new requests.")
_OPEN = prometheus_client.Gauge("omnistage_cell_requests_active", "Requests open in each cell.", ["cell"])

_own = web.RouteTableDef()


def create(graph: wiring.Graph, fleet: Fleet, door: Door, options: Options) -> web.Application:
    app = web.Application()
    entrance.install(app, door)
    app[_GRAPH], app[_FLEET] = graph, fleet
    app.add_routes([*_own, cell_metrics(fleet)])
    for route in routes.ALLOWED:
        path = route.path.replace("{id}", "{id:[^/]+}")
        handler = proxy.handler(route, fleet, graph.keeps_voices, options)
        app.router.add_route(route.method, path, handler)
    return app


def page(fleet: Fleet) -> bytes:
    _READY.set(len(fleet.ready()))
    _OPEN.clear()
    for cell in fleet.cells.values():
        _OPEN.labels(cell.name).set(cell.open_requests)
    return prometheus_client.generate_latest()


def cell_metrics(fleet: Fleet) -> web.RouteDef:
    async def collect(_: web.Request) -> web.Response:
        merged = await scrape.collect(fleet)
        return web.Response(body=merged.encode(), headers={"Content-Type": scrape.CONTENT_TYPE})

    return web.get("/metrics/cells", collect)


@_own.get("/v1/models")
async def _models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [models.card(request.app[_GRAPH])]})


@_own.get("/v1/models/{name:.+}")
async def _model(request: web.Request) -> web.Response:
    models.check(request.match_info["name"], request.app[_GRAPH].served_model_name)
    return web.json_response(models.card(request.app[_GRAPH]))


@_own.get("/health")
async def _health(request: web.Request) -> web.Response:
    """Whether a cell is ready now, or a request would wake one."""
    count = len(request.app[_FLEET].ready())
    status, code = models.health(count > 0, request.app[_FLEET].asleep)
    return web.json_response({"status": status, "cells": count}, status=code)


@_own.get("/ready")
async def _ready(request: web.Request) -> web.Response:
    """Whether one has ever been. With none left, a client is better served by a 503 than by no gateway."""
    return web.Response(status=200 if request.app[_FLEET].served.is_set() else 503)


@_own.get("/metrics")
async def _metrics(request: web.Request) -> web.Response:
    return monitor.metrics_response(page(request.app[_FLEET]))
