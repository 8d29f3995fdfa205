"""The middleware that admits only the pipeline's gateways and the head's own pod to the head's API port.

It does not depend on the cluster's network plugin. A caller's address proves nothing, because a service
mesh's sidecar makes every caller look local. `Authentication` is named last in vLLM's `--middleware`, which
makes it the first to see a request.
"""

import os
import re
from http import HTTPStatus
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from omnistage_api.contract import cell_routes
from omnistage_runtime.vllm_omni import credentials

IS_ADMIN = "omnistage.is_admin"
"""The key in a request's scope that says whether it came with the admin key."""

_PROBE = "GET /health"
_FORWARDED = [f"{route.method} {route.path.format(id='[^/]+')}" for route in cell_routes.ALLOWED]
_GATEWAY_ROUTES = re.compile("|".join([*_FORWARDED, "GET /metrics"]))


class Authentication:
    """ASGI middleware that checks each request's credential.

    A gateway's credential gives access to the routes that gateways forward, and the admin key to all routes.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._host = os.environ["OMNISTAGE_HOST"]
        self._gateways = credentials.GatewayCredentials(Path(os.environ["OMNISTAGE_TOKEN_FILE"]))
        admin_file = Path(os.environ[credentials.ADMIN_FILE_VARIABLE])
        self._admin_key = credentials.admin_headers(admin_file)[credentials.HEADER]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = None if scope["type"] == "lifespan" else self._rejection(scope)
        await (rejection or self._app)(scope, receive, send)

    def _rejection(self, scope: Scope) -> JSONResponse | None:
        presented = Headers(scope=scope).get(credentials.HEADER, "")
        request = f"{scope.get('method', 'GET')} {scope['path']}"
        # Checked for probes too, so that an idle head notices a new token, and the old one expires.
        is_gateway = self._gateways.accepts(self._host, presented)
        scope[IS_ADMIN] = credentials.matches(presented, self._admin_key)
        if request == _PROBE or scope[IS_ADMIN]:
            return None
        if not is_gateway:
            message = "A cell serves only its pipeline's gateways. Call the pipeline's Service."
            return _error(HTTPStatus.UNAUTHORIZED, message, {credentials.REJECTED_HEADER: "true"})
        if not _GATEWAY_ROUTES.fullmatch(request):
            return _error(HTTPStatus.FORBIDDEN, "This route serves only the head's own pod.", {})
        return None


def _error(status: HTTPStatus, message: str, headers: dict[str, str]) -> JSONResponse:
    error = {"message": message, "type": "invalid_request_error", "code": status.name.lower()}
    return JSONResponse({"error": error}, status, headers)
