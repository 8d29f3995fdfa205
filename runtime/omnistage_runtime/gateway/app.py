"""The gateway's routes."""

import prometheus_client
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import JSONResponse

from omnistage_api import Json
from omnistage_runtime.gateway import chat, metrics, models, refusals, speech, transcriptions
from omnistage_runtime.gateway.replicas import Replicas
from omnistage_runtime.gateway.requests import Pipeline, Served

router = APIRouter()


def create(replicas: Replicas) -> FastAPI:
    app = FastAPI(title="Omnistage", docs_url=None, redoc_url=None)
    app.state.pipeline = Pipeline(replicas)
    for routes in (chat.router, speech.router, transcriptions.router, router):
        app.include_router(routes)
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
