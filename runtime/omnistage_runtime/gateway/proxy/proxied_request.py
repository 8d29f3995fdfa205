"""One client's request on its way through the gateway."""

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

# For the cell's logs. X-Request-Id stays the client's, since upstream names its answer after that.
_OWN_ID = "X-Omnistage-Request-Id"


@dataclass
class ProxiedRequest:
    """A request, its route, and how far its response has come."""

    scope: Scope
    receive: Receive
    send: Send
    route: CellRoute
    pool: CellPool
    id: str
    """What stands for `{id}` in the route's path."""
    has_api_keys: bool
    """Whether the client's key is the gateway's, and so no business of a cell's."""
    allowed_media_hosts: tuple[str, ...]
    """`spec.gateway.mediaHosts`, which the head enforces."""
    body: bytes | AsyncIterable[bytes] | None = None
    """A small body whole, so that it can be sent again, or a large one as it arrives."""
    response_started: bool = False
    """Whether the client has had part of an answer."""
    outcome: str = ""
    """For metrics. It stays empty if the request is interrupted."""

    def url(self, cell: Cell) -> yarl.URL:
        """Made from the route's own path, never the client's, so no spelling of one leads elsewhere."""
        path = self.route.path.format(id=urllib.parse.quote(self.id, safe="", errors="replace"))
        return cell.url(path, self.scope["query_string"].decode())

    def headers(self) -> CIMultiDict[str]:
        passed = headers.end_to_end(self.scope["headers"])
        # aiohttp writes headers in UTF-8.
        sent = CIMultiDict((name.decode(), value.decode(errors="replace")) for name, value in passed)
        for name in api_keys.HEADERS if self.has_api_keys else ():
            sent.popall(name, None)
        sent.popall(media_hosts.HEADER, None)
        sent.extend((media_hosts.HEADER, host) for host in self.allowed_media_hosts)
        sent[model_names.HEADER] = self.scope["app"].state.model_names.to_header()
        sent.update(tracing.carrier() | {_OWN_ID: current_request.get_id()})
        return sent

    def record_status(self, status: int) -> None:
        self.outcome = request_context.status_outcome(status)

    def record_failure(self, error: RequestError) -> None:
        self.record_status(error.status)
        request_context.record_failure(error)
        if error.status >= 500 and error.__cause__:
            logger.warning("%s %s: %s (%r)", self.route.method, self.route.path, error, error.__cause__)
