"""The interface between the gateway's server and what it serves: native stages, or vLLM-Omni cells."""

import abc
import contextlib
from collections.abc import Mapping

from fastapi import FastAPI
from starlette.routing import BaseRoute

from omnistage_api import Json, wiring
from omnistage_api.contract.load import StageFault
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http.response_writer import StreamErrorFormat


class GatewayBackend(abc.ABC):
    """The routes that do a pipeline's work, and the pipeline's state as probes and metrics report it."""

    graph: wiring.Graph
    stream_errors: StreamErrorFormat

    @abc.abstractmethod
    def create_app(self, options: GatewayOptions) -> FastAPI:
        """Return an app with this backend's own routes."""

    @abc.abstractmethod
    def model_card(self) -> Json:
        """Return the model as `/v1/models` lists it."""

    @abc.abstractmethod
    def health(self) -> tuple[Json, int]:
        """Return the body and the status of `/health`."""

    @abc.abstractmethod
    def has_been_ready(self) -> bool:
        """Return whether the pipeline has ever been able to serve, or has been asleep."""

    @abc.abstractmethod
    def wanted(self) -> list[int]:
        """Return the stages that requests are waiting for."""

    @abc.abstractmethod
    async def faults(self) -> Mapping[int, StageFault]:
        """Return the fault of each stage that cannot be reached."""

    @abc.abstractmethod
    def update_gauges(self) -> None:
        """Set the metrics that are computed for each scrape."""

    def admin_routes(self) -> list[BaseRoute]:
        """Return the routes that this backend adds to the admin port."""
        return []

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Run this backend's background work until the end of the drain."""
        return contextlib.nullcontext()
