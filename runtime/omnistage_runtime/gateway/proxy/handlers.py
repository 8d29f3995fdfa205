"""Sends each allowed route its way, and counts how the request ended."""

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
    """Return a route of Starlette's for each in the allow-list."""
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
        self._sender = (
            _reject_voice
            if route.policy is RoutingPolicy.VOICE and not keeps_voices
            else _SENDERS[route.policy]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Admission reads this, and not every version of Starlette's router sets it.
        scope["route"] = route = self._route
        headers.check(scope["headers"])
        keyed = self._options.keys is not None
        hosts = self._options.media_hosts
        call = ProxiedRequest(scope, receive, send, route, self._pool, _path_id(scope, route), keyed, hosts)
        with request_metrics.counting(route.label, lambda: call.outcome):
            try:
                if scope["type"] == "websocket":
                    await websocket.proxy(call)
                    return
                async with await upload.read(call):
                    rest = await self._sender(call)
            except RequestError as error:
                call.record_failure(error)
                raise
            finally:
                if not call.outcome:
                    request_context.record_disconnect()
        # ASGI reports the end of a response as a disconnect, so it is sent once nothing watches for one.
        await rest(scope, receive, send)


def _path_id(scope: Scope, route: CellRoute) -> str:
    """Return what stands for `{id}`. A path that matches the route only by a trick of spelling is a 404."""
    path_id: str = scope["path_params"].get("id", "")
    has_encoded_slash = b"%2f" in scope["raw_path"].lower()
    # The router's patterns also match with a line feed at the end.
    is_exact = scope["path"] == route.path.format(id=path_id)
    if has_encoded_slash or not is_exact or path_id in (".", ".."):
        raise HTTPException(404)
    return path_id


async def _to_any(call: ProxiedRequest) -> ASGIApp:
    whole = not isinstance(call.body, upload.StreamedUpload)

    async def send(cells: Iterable[Cell], has_choice: retry.CanRetry) -> ASGIApp:
        async with http_relay.send_request(call, cells) as (cell, answer):
            if answer.status == 503 and whole and await has_choice():
                raise RequestNotStartedError(
                    f"The cell {cell.name} cannot take this request. Try again shortly."
                )
            return await http_relay.relay_response(call, cell, answer)

    return await retry.send_to_any_cell(call, send, repeatable=whole and call.route.repeatable)


async def _to_owner(call: ProxiedRequest) -> ASGIApp:
    call.id, owner = sticky_ids.resolve(call.id, call.pool)
    async with http_relay.send_request(call, [owner]) as (cell, answer):
        return await http_relay.relay_response(call, cell, answer)


async def _search(call: ProxiedRequest) -> ASGIApp:
    """For ids that come inside streams, where the gateway does not rewrite them."""
    call.body = None
    failure = None
    for candidate in sorted(call.pool.cells.values(), key=lambda cell: not cell.head.ready):
        try:
            async with http_relay.send_request(call, [candidate]) as (cell, answer):
                if answer.status != 404:
                    return await http_relay.relay_response(call, cell, answer)
        except CellUnavailableError as error:
            if call.response_started:
                raise
            failure = error if candidate.head.ready else failure
    raise failure or RequestError(f"No cell holds {call.id!r}.", 404, code="not_found")


async def _reject_voice(call: ProxiedRequest) -> ASGIApp:
    raise RequestError(
        "An uploaded voice would reach only one cell, and be lost with it. "
        "Set spec.voices.claimName to a volume that the cells share, or send ref_audio with each request.",
        code="voices_not_kept",
    )


async def _reject_plain_http(call: ProxiedRequest) -> ASGIApp:
    raise RequestError(f"{call.route.path} takes only WebSocket connections.")


_SENDERS: dict[RoutingPolicy, Sender] = {
    RoutingPolicy.ANY: _to_any,
    RoutingPolicy.VOICE: _to_any,
    RoutingPolicy.CREATE: _to_any,
    RoutingPolicy.OWNER: _to_owner,
    RoutingPolicy.SEARCH: _search,
    RoutingPolicy.VIDEOS: videos.list_jobs,
    RoutingPolicy.SOCKET: _reject_plain_http,
    RoutingPolicy.DUPLEX: _reject_plain_http,
}
