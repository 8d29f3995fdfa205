"""The handlers of the allowed routes. Each applies its route's routing policy, and records the outcome."""

from collections.abc import Awaitable, Callable, Iterable

from starlette import routing
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from omnistage_api.contract import cell_routes
from omnistage_api.contract.cell_routes import CellRoute, RoutingPolicy
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.observability import request_context, request_metrics
from omnistage_runtime.gateway.proxy import headers, http_relay, retry, sticky_ids, upload, videos, websocket
from omnistage_runtime.gateway.proxy.pool import Cell, CellPool, CellUnavailableError, RequestNotStartedError
from omnistage_runtime.gateway.proxy.proxied_request import ProxiedRequest

Sender = Callable[[ProxiedRequest], Awaitable[ASGIApp]]
"""Proxies an HTTP request, and returns the part of the response that is left to send."""


def allowed_routes(pool: CellPool, keeps_voices: bool, options: GatewayOptions) -> list[routing.BaseRoute]:
    """Return a Starlette route for each entry in the allow-list."""
    allowed: list[routing.BaseRoute] = []
    for route in cell_routes.ALLOWED:
        endpoint = ProxyEndpoint(route, pool, keeps_voices, options)
        allowed.append(routing.Route(route.path, endpoint, methods=[route.method]))
        if route.policy in (RoutingPolicy.SOCKET, RoutingPolicy.DUPLEX):
            allowed.append(routing.WebSocketRoute(route.path, endpoint))
    return allowed


class ProxyEndpoint:
    """The ASGI app of one allowed route."""

    def __init__(self, route: CellRoute, pool: CellPool, keeps_voices: bool, options: GatewayOptions) -> None:
        self._route = route
        self._pool = pool
        self._options = options
        self._sender = _SENDERS[route.policy]
        if route.policy is RoutingPolicy.VOICE and not keeps_voices:
            self._sender = _reject_voice

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Admission reads this, and not every version of Starlette's router sets it.
        scope["route"] = self._route
        headers.check(scope["headers"])
        request = ProxiedRequest(
            scope,
            receive,
            send,
            self._route,
            self._pool,
            id=_path_id(scope, self._route),
            has_api_keys=self._options.keys is not None,
            allowed_media_hosts=self._options.media_hosts,
        )
        with request_metrics.counting(self._route.label, lambda: request.outcome):
            try:
                if scope["type"] == "websocket":
                    await websocket.proxy(request)
                    return
                async with await upload.read(request):
                    send_rest = await self._sender(request)
            except RequestError as error:
                request.record_failure(error)
                raise
            finally:
                if not request.outcome:
                    request_context.record_disconnect()
        # ASGI reports the end of a response as a disconnect. So the end is sent only here, after the watch
        # for a client's disconnect has stopped.
        await send_rest(scope, receive, send)


def _path_id(scope: Scope, route: CellRoute) -> str:
    """Return the value of `{id}`. Raises a 404 if the path matches only through unusual encoding."""
    path_id: str = scope["path_params"].get("id", "")
    has_encoded_slash = b"%2f" in scope["raw_path"].lower()
    # The router's patterns also match with a line feed at the end.
    is_exact = scope["path"] == route.path.format(id=path_id)
    if has_encoded_slash or not is_exact or path_id in (".", ".."):
        raise HTTPException(404)
    return path_id


async def _send_to_any_cell(request: ProxiedRequest) -> ASGIApp:
    can_resend = not isinstance(request.body, upload.StreamedUpload)

    async def send(cells: Iterable[Cell], can_retry: retry.CanRetry) -> ASGIApp:
        async with http_relay.send_request(request, cells) as (cell, response):
            if response.status == 503 and can_resend and await can_retry():
                raise RequestNotStartedError(
                    f"The cell {cell.name} cannot take this request. Try again shortly."
                )
            return await http_relay.relay_response(request, cell, response)

    return await retry.send_to_any_cell(request, send, repeatable=can_resend and request.route.repeatable)


async def _send_to_owner(request: ProxiedRequest) -> ASGIApp:
    request.id, owner = sticky_ids.resolve(request.id, request.pool)
    async with http_relay.send_request(request, [owner]) as (cell, response):
        return await http_relay.relay_response(request, cell, response)


async def _search_cells(request: ProxiedRequest) -> ASGIApp:
    """Send the request to each cell in turn, until a cell does not respond with a 404.

    This is for an id that the client got in a streamed response. The gateway does not add the cell's name to
    those ids.
    """
    request.body = None
    failure = None
    for candidate in sorted(request.pool.cells.values(), key=lambda cell: not cell.head.ready):
        try:
            async with http_relay.send_request(request, [candidate]) as (cell, response):
                if response.status != 404:
                    return await http_relay.relay_response(request, cell, response)
        except CellUnavailableError as error:
            if request.response_started:
                raise
            if candidate.head.ready:
                failure = error
    raise failure or RequestError(f"No cell holds {request.id!r}.", 404, code="not_found")


async def _reject_voice(request: ProxiedRequest) -> ASGIApp:
    raise RequestError(
        "An uploaded voice would reach only one cell, and be lost with it. "
        "Set spec.voices.claimName to a volume that the cells share, or send ref_audio with each request.",
        code="voices_not_kept",
    )


async def _reject_plain_http(request: ProxiedRequest) -> ASGIApp:
    raise RequestError(f"{request.route.path} takes only WebSocket connections.")


_SENDERS: dict[RoutingPolicy, Sender] = {
    RoutingPolicy.ANY: _send_to_any_cell,
    RoutingPolicy.VOICE: _send_to_any_cell,
    RoutingPolicy.CREATE: _send_to_any_cell,
    RoutingPolicy.OWNER: _send_to_owner,
    RoutingPolicy.SEARCH: _search_cells,
    RoutingPolicy.VIDEOS: videos.list_jobs,
    RoutingPolicy.SOCKET: _reject_plain_http,
    RoutingPolicy.DUPLEX: _reject_plain_http,
}
