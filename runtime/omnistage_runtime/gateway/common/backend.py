"""The interface between the gateway's server and what it serves: native stages, or vLLM-Omni cells."""

import abc
import contextlib
from collections.abc import Awaitable, Callable, Mapping

import prometheus_client
from fastapi import FastAPI

from omnistage_api import Json, wiring
from omnistage_api.contract.load import StageFault
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http.response_writer import StreamErrorFormat

MetricsPage = Callable[[], Awaitable[bytes]]
"""Returns a page of metrics in Prometheus's text format."""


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
    def wanted_stages(self) -> list[int]:
        """Return the ids of the stages that have no replica, and that requests are waiting for."""

    @abc.abstractmethod
    async def faults(self) -> Mapping[int, StageFault]:
        """Return the fault of each stage that cannot be reached."""

    @abc.abstractmethod
    def update_gauges(self) -> None:
        """Set the metrics that are computed for each scrape."""

    async def render_metrics(self) -> bytes:
        """Return the gateway's own metrics in Prometheus's text format."""
        self.update_gauges()
        return prometheus_client.generate_latest()

    def metrics_pages(self) -> dict[str, MetricsPage]:
        """Return the pages of metrics on the admin port, by path."""
        return {"/metrics": self.render_metrics}

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Run this backend's background work until the end of the drain."""
        return contextlib.nullcontext()
