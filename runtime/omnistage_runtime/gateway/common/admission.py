"""Admission control: checks each request's origin, API key and the limits before its body is read.

It also gives each request an id, and counts the requests in flight for the autoscaler and for the drain.
"""

import asyncio
import contextlib
import re
import time
import uuid
from collections.abc import AsyncIterator, Callable

from prometheus_client import Gauge
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from omnistage_api.contract.load import GatewayLoad
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.gateway.common.cors import CorsPolicy
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http import responses, websocket_memory
from omnistage_runtime.gateway.http.response_writer import ResponseWriter, StreamErrorFormat
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.observability import request_context

# These paths are left out of logs, traces and metrics.
_UNRECORDED_PATHS = frozenset({"/health", "/ready", "/metrics"})
# These paths need no API key.
_PUBLIC_PATHS = re.compile(r"/health|/ready|/|/playground/[\w.]+")
# These paths need no stage. They take no slot, and do not keep a pipeline from scaling to zero.
_METADATA_PATHS = re.compile(r"/v1/models(/.*)?|/openapi\.json|/metrics(/cells)?")

_SLOTS_IN_USE = Gauge("omnistage_gateway_requests_open", "Requests that have one of the `maxRequests` slots.")


class AdmissionController:
    """The requests in flight, their limit, and their memory budget."""

    def __init__(self, options: GatewayOptions, clock: Callable[[], float] = time.monotonic) -> None:
        self.keys = options.keys
        self.cors = CorsPolicy(options.cors_origins)
        self.draining = False
        self.in_flight = 0
        """The number of requests being handled, including those that are being rejected."""
        self._max_requests = options.max_requests
        self._clock = clock
        self._budget = budget.MemoryBudget()
        self._slots: dict[asyncio.Timeout, request_context.RequestContext | None] = {}
        """The requests that hold a slot.

        Each key is a timeout that `cancel_all` expires to cancel its request.
        """
        self._last_active_at = self._last_kept_alive_at = clock()

    def load(self, wanted: list[int]) -> GatewayLoad:
        """Return the report for `/load`. `wanted` lists the stages that requests are waiting for."""
        idle = 0 if self._slots else self._clock() - self._last_active_at
        return GatewayLoad(open=len(self._slots), idle_seconds=idle, wanted=wanted)

    def idle_connection_seconds(self) -> float:
        """Return the time since the last response that may have left its connection open."""
        return self._clock() - self._last_kept_alive_at

    def cancel_all(self) -> None:
        """Cancel every request that holds a slot. Its client gets a 503."""
        for deadline, context in self._slots.items():
            if context:
                context.cancelled_by_gateway = True
            if not deadline.expired():
                deadline.reschedule(0)

    def finish(self, kept_alive: bool) -> None:
        """Record the end of a request. `kept_alive` says whether its connection may stay open."""
        self.in_flight -= 1
        if kept_alive:
            self._last_kept_alive_at = self._clock()

    @contextlib.asynccontextmanager
    async def slot(self, scope: Scope, context: request_context.RequestContext | None) -> AsyncIterator[None]:
        """Hold one of the `maxRequests` slots, and a share of the memory budget. Raises BusyError."""
        if len(self._slots) >= self._max_requests:
            raise BusyError(f"The gateway has {self._max_requests} requests in flight. Try again shortly.", 1)
        deadline = asyncio.timeout(None)
        self._slots[deadline] = context
        try:
            async with deadline:
                with _SLOTS_IN_USE.track_inprogress(), self._budget.track_request():
                    yield
        except TimeoutError:
            if not deadline.expired():
                raise
            message = "The gateway had to stop before this request was finished. Send it again."
            raise RequestError(message, 503, code="gateway_stopped", retry_after=1) from None
        finally:
            del self._slots[deadline]
            if _route(scope):
                self._last_active_at = self._clock()


class AdmissionMiddleware:
    """Admits or rejects each HTTP request and WebSocket, records it, and reports its error."""

    def __init__(self, app: ASGIApp, controller: AdmissionController, errors: StreamErrorFormat) -> None:
        self._app = app
        self._controller = controller
        self._errors = errors

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # `_admit` changes HEAD to GET. The server must still see HEAD in its own scope, to omit the body.
        scope = dict(scope)
        controller = self._controller
        request_id = uuid.uuid4().hex
        kept_alive = not controller.draining
        controller.in_flight += 1
        try:
            with _recording(scope, request_id) as context:
                writer = ResponseWriter(scope, send, request_id, context, lambda: controller.draining)
                try:
                    await self._admit(scope, receive, writer.send, context)
                except ClientDisconnect:
                    request_context.record_disconnect()
                except Exception as failure:
                    error = responses.to_client_error(failure, request_id)
                    request_context.record_failure(error)
                    # The traceback and the chained errors refer to the request's body. Clearing them frees
                    # the body at once, without waiting for a garbage collection.
                    failure.__traceback__ = failure.__context__ = failure.__cause__ = None
                    await writer.send_error(error, self._errors, receive)
                finally:
                    if context:
                        context.route = _route(scope)
        finally:
            controller.finish(kept_alive)

    async def _admit(
        self, scope: Scope, receive: Receive, send: Send, context: request_context.RequestContext | None
    ) -> None:
        self._controller.cors.check(scope)
        is_public = _PUBLIC_PATHS.fullmatch(scope["path"])
        if self._controller.keys and not is_public:
            self._controller.keys.check(Headers(scope=scope))
        if is_public or _METADATA_PATHS.fullmatch(scope["path"]):
            if scope.get("method") == "HEAD":
                scope["method"] = "GET"
            await self._app(scope, receive, send)
            return
        async with self._controller.slot(scope, context):
            if scope["type"] == "websocket":
                async with websocket_memory.counting_messages(scope, receive) as counted_receive:
                    await self._app(scope, counted_receive, send)
            else:
                await self._app(scope, receive, send)


def _recording(
    scope: Scope, request_id: str
) -> contextlib.AbstractContextManager[request_context.RequestContext | None]:
    if scope["path"] in _UNRECORDED_PATHS:
        return contextlib.nullcontext()
    # A WebSocket's scope names no method.
    return request_context.recording(request_id, scope.get("method", "GET"), Headers(scope=scope))


def _route(scope: Scope) -> str | None:
    """Return the pattern that the request matched, or None if it has not been routed."""
    return getattr(scope.get("route"), "path", None)
