"""The gateway's routes."""

import prometheus_client
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import JSONResponse

from omnistage_api import Json
from omnistage_runtime.gateway import (
    chat,
    completions,
    images,
    metrics,
    models,
    playground,
    refusals,
    speech,
    transcriptions,
    videos,
)
from omnistage_runtime.gateway.options import Options
from omnistage_runtime.gateway.replicas import Replicas
from omnistage_runtime.gateway.requests import Pipeline, Served

router = APIRouter()


def create(replicas: Replicas, options: Options) -> FastAPI:
    # Without `responses`, the schema would promise FastAPI's own 422, which is never sent.
    failure = {"description": "An error in OpenAI's shape"}
    app = FastAPI(title="Omnistage", docs_url=None, redoc_url=None, responses={"default": failure})
    app.state.pipeline = Pipeline(replicas, options)
    for module in (chat, completions, speech, transcriptions, images, videos):
        app.include_router(module.router)
    app.include_router(router)
    if options.playground:
        app.include_router(playground.router)
    refusals.install(app)
    return app


@router.get("/v1/models")
async def model_list(pipeline: Served) -> Json:
    return {"object": "list", "data": [await model(pipeline.name, pipeline)]}


@router.get("/v1/models/{name:path}")
async def model(name: str, pipeline: Served) -> Json:
    pipeline.check_name(name)
    return models.card(pipeline.replicas.graph)


@router.get("/health")
async def health(pipeline: Served) -> Response:
    """Whether every stage is up now, with each stage's number of replicas."""
    counts = pipeline.replicas.counts()
    whole = all(counts.values())
    return JSONResponse({"status": "ok" if whole else "degraded", "stages": counts}, 200 if whole else 503)


@router.get("/ready")
async def ready(pipeline: Served) -> Response:
    """Whether every stage has ever been up. One missing stage must not take the other routes down."""
    return Response(status_code=200 if pipeline.replicas.complete.is_set() else 503)


@router.get("/metrics")
async def scrape(pipeline: Served) -> Response:
    for stage, count in pipeline.replicas.counts().items():
        metrics.REPLICAS.labels(stage).set(count)
    return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)
