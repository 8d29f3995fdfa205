"""The app on a gateway's second port, for the operator, Prometheus and the liveness probe.

It asks for no key, and serves until the end of a drain.
"""

import prometheus_client
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from omnistage_api.contract import load
from omnistage_runtime.gateway import reachability
from omnistage_runtime.gateway.common.admission import AdmissionController
from omnistage_runtime.gateway.common.backend import GatewayBackend
from omnistage_runtime.gateway.http import media_types


def create(
    backend: GatewayBackend, admission: AdmissionController, tracker: reachability.ReachabilityTracker
) -> Starlette:
    """Return an app that serves `/load`, `/metrics` and the backend's monitor routes."""

    async def report_load(_: Request) -> Response:
        report = admission.load(backend.wanted()).model_copy(update={"reachability": tracker.report()})
        return Response(report.model_dump_json(), media_type=media_types.JSON)

    async def report_metrics(_: Request) -> Response:
        return metrics_response(backend)

    routes = [Route(load.PATH, report_load), Route("/metrics", report_metrics)]
    return Starlette(routes=[*routes, *backend.admin_routes()])


def metrics_response(backend: GatewayBackend) -> Response:
    backend.update_gauges()
    return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)
