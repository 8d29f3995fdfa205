"""The gateway's routes: those that it answers itself, with or without a cell, and those that it passes on."""

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from omnistage_api import wiring
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import models, replies
from omnistage_runtime.gateway.cells import proxy, routes, scrape
from omnistage_runtime.gateway.cells.fleet import Fleet

_GRAPH = web.AppKey("graph", wiring.Graph)
_FLEET = web.AppKey("fleet", Fleet)

_READY = prometheus_client.Gauge("omnistage_cells_ready", "Cells that take new requests.")
_OPEN = prometheus_client.Gauge("omnistage_cell_requests_active", "Requests open in each cell.", ["cell"])

_own = web.RouteTableDef()


def create(graph: wiring.Graph, fleet: Fleet) -> web.Application:
    app = web.Application(middlewares=[_refusals])
    app[_GRAPH], app[_FLEET] = graph, fleet
    app.add_routes(_own)
    for route in routes.ALLOWED:
        path = route.path.replace("{id}", "{id:[^/]+}")
        app.router.add_route(route.method, path, proxy.handler(route, fleet, graph.keeps_voices))
    return app


@web.middleware
async def _refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPClientError as error:
        refusal = RequestError(f"{error.reason}: {request.method} {request.path}", error.status)
    except RequestError as error:
        refusal = error
    return web.json_response(
        replies.error_body(refusal), status=refusal.status, headers=replies.error_headers(refusal)
    )


@_own.get("/v1/models")
async def _models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [models.card(request.app[_GRAPH])]})


@_own.get("/v1/models/{name:.+}")
async def _model(request: web.Request) -> web.Response:
    models.check(request.match_info["name"], request.app[_GRAPH].served_model_name)
    return web.json_response(models.card(request.app[_GRAPH]))


@_own.get("/health")
async def _health(request: web.Request) -> web.Response:
    """Whether a cell is ready now."""
    count = len(request.app[_FLEET].ready())
    return web.json_response(
        {"status": "ok" if count else "degraded", "cells": count}, status=200 if count else 503
    )


@_own.get("/ready")
async def _ready(request: web.Request) -> web.Response:
    """Whether one has ever been. With none left, a client is better served by a 503 than by no gateway."""
    return web.Response(status=200 if request.app[_FLEET].served.is_set() else 503)


@_own.get("/metrics")
async def _metrics(request: web.Request) -> web.Response:
    fleet = request.app[_FLEET]
    _READY.set(len(fleet.ready()))
    _OPEN.clear()
    for cell in fleet.cells.values():
        _OPEN.labels(cell.name).set(cell.open_requests)
    page = prometheus_client.generate_latest()
    return web.Response(body=page, headers={"Content-Type": prometheus_client.CONTENT_TYPE_LATEST})


@_own.get("/metrics/cells")
async def _cell_metrics(request: web.Request) -> web.Response:
    page = await scrape.collect(request.app[_FLEET])
    return web.Response(body=page.encode(), headers={"Content-Type": scrape.CONTENT_TYPE})
