"""The pipeline as the route handlers see it, and the FastAPI dependency that gives it to them."""

from collections.abc import Collection
from typing import Annotated

from fastapi import Depends, Request

from omnistage_api.contract import routes
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.gateway.common import models
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http import responses
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.gateway.observability import request_metrics
from omnistage_runtime.model_names import ModelNames


class ServedPipeline:
    """The served model's name, the stages of each of its routes, and their replicas."""

    def __init__(self, replicas: ReplicaPool, options: GatewayOptions) -> None:
        self.replicas = replicas
        self.options = options
        self.name = replicas.graph.served_model_name
        self.routes = routes.find(replicas.graph.stages)

    def check_name(self, model: str) -> None:
        """Raise a 404 unless `model` is the served name or one of its aliases."""
        models.check_name(model, ModelNames(self.name, self.options.model_aliases))

    def require(
        self, model: str, stages: routes.Route, action: str, param: str | None = None
    ) -> routes.Route:
        """Return `stages`. Raises if `model` is not served here, or if there are no stages.

        `action` completes the error "The model cannot ...".
        """
        self.check_name(model)
        if not stages:
            raise RequestError(f"The model {self.name!r} cannot {action}.", param=param)
        return stages

    async def wait_for(self, stage_ids: Collection[int], route: str, http_request: Request) -> None:
        """Wait until these stages have replicas, for a handler that needs their voices.

        A time-out is counted as a failed request on `route`.
        """
        if all(map(self.replicas.usable, stage_ids)):
            return
        try:
            async with responses.while_connected(http_request.receive):
                await self.replicas.wait_for(stage_ids)
        except UnavailableError:
            with request_metrics.measuring(route):
                raise


async def _pipeline(request: Request) -> ServedPipeline:
    pipeline: ServedPipeline = request.app.state.pipeline
    return pipeline


PipelineDependency = Annotated[ServedPipeline, Depends(_pipeline)]
