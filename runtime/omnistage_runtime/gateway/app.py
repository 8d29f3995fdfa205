"""The ASGI app of the API port: the backend's routes, the routes of every gateway, and the middleware."""

from typing import Annotated

import prometheus_client
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse

from omnistage_api import Json
from omnistage_runtime.gateway import playground
from omnistage_runtime.gateway.common import models
from omnistage_runtime.gateway.common.admission import AdmissionController, AdmissionMiddleware
from omnistage_runtime.gateway.common.backend import GatewayBackend
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http import error_handlers
from omnistage_runtime.model_names import ModelNames

router = APIRouter()


def create(backend: GatewayBackend, options: GatewayOptions, admission: AdmissionController) -> FastAPI:
    """Return the app for a gateway with this backend."""
    app = backend.create_app(options)
    app.state.backend = backend
    app.state.model_names = ModelNames(backend.graph.served_model_name, options.model_aliases)
    app.include_router(router)
    if options.playground:
        app.include_router(playground.router)
    error_handlers.install(app)
    app.add_middleware(AdmissionMiddleware, admission, backend.stream_errors)
    # The middleware that is added last runs first. So admission's rejections get CORS headers too.
    app.add_middleware(admission.cors.wrap)
    return app


async def _backend(request: Request) -> GatewayBackend:
    backend: GatewayBackend = request.app.state.backend
    return backend


_Backend = Annotated[GatewayBackend, Depends(_backend)]


@router.get("/v1/models")
async def model_list(backend: _Backend) -> Json:
    return {"object": "list", "data": [backend.model_card()]}


@router.get("/v1/models/{name:path}")
async def model(name: str, backend: _Backend, request: Request) -> Json:
    models.check_name(name, request.app.state.model_names)
    return backend.model_card()


@router.get("/health")
async def health(backend: _Backend) -> Response:
    """Return the pipeline's state and its numbers of replicas. The status is 200 if it is up or asleep."""
    body, status = backend.health()
    return JSONResponse(body, status)


@router.get("/ready")
async def ready(backend: _Backend) -> Response:
    """Return 200 once the pipeline has been up.

    The gateway then stays ready, because its 503 tells a client more than a refused connection would.
    """
    return Response(status_code=200 if backend.has_been_ready() else 503)


@router.get("/metrics")
async def scrape(backend: _Backend) -> Response:
    return Response(await backend.render_metrics(), media_type=prometheus_client.CONTENT_TYPE_LATEST)
