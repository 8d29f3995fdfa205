"""The gateway's backend for native stages."""

from collections.abc import Mapping

from fastapi import FastAPI

from omnistage_api import Json
from omnistage_api.contract import routes
from omnistage_api.contract.load import StageFault
from omnistage_runtime.gateway.common import models
from omnistage_runtime.gateway.common.backend import GatewayBackend
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http.response_writer import StreamErrorFormat
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.gateway.native.routes import completions, images, speech, transcriptions, videos
from omnistage_runtime.gateway.native.routes.chat import route as chat
from omnistage_runtime.gateway.native.served_pipeline import ServedPipeline
from omnistage_runtime.gateway.observability import metrics


class NativeBackend(GatewayBackend):
    """Implements OpenAI's routes, and dispatches each request to replicas of the stages."""

    stream_errors = StreamErrorFormat()

    def __init__(self, replicas: ReplicaPool) -> None:
        self.graph = replicas.graph
        self._replicas = replicas

    def create_app(self, options: GatewayOptions) -> FastAPI:
        # Without `responses`, the schema would promise FastAPI's own 422, which is never sent.
        failure = {"description": "An error in OpenAI's format"}
        app = FastAPI(title="Omnistage", docs_url=None, redoc_url=None, responses={"default": failure})
        app.state.pipeline = ServedPipeline(self._replicas, options)
        for module in (chat, completions, speech, transcriptions, images, videos):
            app.include_router(module.router)
        return app

    def model_card(self) -> Json:
        image_stages = routes.find(self.graph.stages).images
        replicas = [replica for stage_id in image_stages for replica in self._replicas.usable(stage_id)]
        edits = all(replica.info.edits for replica in replicas if replica.info)
        return models.card(self.graph, edits=edits)

    def health(self) -> tuple[Json, int]:
        counts = self._replicas.counts()
        status, code = models.health(all(counts.values()), self._replicas.asleep)
        return {"status": status, "stages": counts}, code

    def has_been_ready(self) -> bool:
        return self._replicas.has_been_ready.is_set()

    def wanted_stages(self) -> list[int]:
        return self._replicas.wanted_stages()

    async def faults(self) -> Mapping[int, StageFault]:
        return await self._replicas.faults()

    def update_gauges(self) -> None:
        for stage, count in self._replicas.counts().items():
            metrics.REPLICAS.labels(stage).set(count)
