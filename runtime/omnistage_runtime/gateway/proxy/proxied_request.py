"""The state of one client request that is being proxied, and the URL and headers that its cell gets."""

import logging
import urllib.parse
from collections.abc import AsyncIterable
from dataclasses import dataclass

import yarl
from multidict import CIMultiDict
from starlette.types import Receive, Scope, Send

from omnistage_api.contract.cell_routes import CellRoute
from omnistage_runtime import current_request, media_hosts, model_names
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common import api_keys
from omnistage_runtime.gateway.observability import request_context
from omnistage_runtime.gateway.proxy import headers
from omnistage_runtime.gateway.proxy.pool import Cell, CellPool
from omnistage_runtime.telemetry import tracing

logger = logging.getLogger(__name__)

# For the cell's logs. The client's X-Request-Id is left unchanged, since vLLM-Omni names its response by it.
_REQUEST_ID_HEADER = "X-Omnistage-Request-Id"


@dataclass
class ProxiedRequest:
    """A request, its route, and the progress of its response."""

    scope: Scope
    receive: Receive
    send: Send
    route: CellRoute
    pool: CellPool
    id: str
    """The value of `{id}` in the route's path."""
    has_api_keys: bool
    """Whether the gateway checks API keys. If it does, the client's key is not forwarded to the cell."""
    allowed_media_hosts: tuple[str, ...]
    """`spec.gateway.mediaHosts`, which the head enforces."""
    body: bytes | AsyncIterable[bytes] | None = None
    """A small body is kept in memory, so that it can be sent again. A large one is streamed."""
    response_started: bool = False
    """Whether the client has been sent part of a response."""
    outcome: str = ""
    """The `outcome` label for metrics. It stays empty if the request is cancelled."""

    def url(self, cell: Cell) -> yarl.URL:
        """Return the URL in this cell.

        It is built from the route's pattern, not the client's path, so no path can reach another route.
        """
        path = self.route.path.format(id=urllib.parse.quote(self.id, safe="", errors="replace"))
        return cell.url(path, self.scope["query_string"].decode())

    def headers(self) -> CIMultiDict[str]:
        """Return the headers for the cell: the client's end-to-end headers, and the gateway's own."""
        forwarded = headers.end_to_end(self.scope["headers"])
        # aiohttp writes headers in UTF-8.
        sent = CIMultiDict((name.decode(), value.decode(errors="replace")) for name, value in forwarded)
        if self.has_api_keys:
            for name in api_keys.HEADERS:
                sent.popall(name, None)
        sent.popall(media_hosts.HEADER, None)
        sent.extend((media_hosts.HEADER, host) for host in self.allowed_media_hosts)
        sent[model_names.HEADER] = self.scope["app"].state.model_names.to_header()
        sent.update(tracing.carrier() | {_REQUEST_ID_HEADER: current_request.get_id()})
        return sent

    def record_status(self, status: int) -> None:
        self.outcome = request_context.status_outcome(status)

    def record_failure(self, error: RequestError) -> None:
        self.record_status(error.status)
        request_context.record_failure(error)
        if error.status >= 500 and error.__cause__:
            logger.warning("%s %s: %s (%r)", self.route.method, self.route.path, error, error.__cause__)
