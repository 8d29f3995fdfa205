"""What every request passes in either gateway before its body is read: its id, its API key and the limits.

So admission also knows the requests in flight, which the autoscaler asks for and a stopping gateway awaits.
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

# These are left out of logs, traces and counts.
_UNRECORDED = frozenset({"/health", "/ready", "/metrics"})
_KEYLESS = re.compile(r"/health|/ready|/|/playground/[\w.]+")
# These need no stage. They take no slot, and keep no pipeline awake.
_LOOKUPS = re.compile(r"/v1/models(/.*)?|/openapi\.json|/metrics(/cells)?")

_OPEN = Gauge("omnistage_gateway_requests_open", "Requests that have one of the `maxRequests` slots.")


class AdmissionController:
    """The requests in flight, their limit, and their memory budget."""

    def __init__(self, options: GatewayOptions, clock: Callable[[], float] = time.monotonic) -> None:
        self.keys = options.keys
        self.cors = CorsPolicy(options.cors_origins)
        self.draining = False
        self.in_flight = 0
        """Every request that is being handled, if only with an error."""
        self._max_requests = options.max_requests
        self._clock = clock
        self._budget = budget.MemoryBudget()
        self._slots: dict[asyncio.Timeout, request_context.RequestContext | None] = {}
        self._last_work = self._last_kept_alive = clock()

    def load(self, wanted: list[int]) -> GatewayLoad:
        idle = 0 if self._slots else self._clock() - self._last_work
        return GatewayLoad(open=len(self._slots), idle_seconds=idle, wanted=wanted)

    def idle_connection_seconds(self) -> float:
        """The time since the last response that may have left its connection open."""
        return self._clock() - self._last_kept_alive

    def cancel_all(self) -> None:
        """End each request that has a slot with an error."""
        for deadline, context in self._slots.items():
            if context:
                context.cancelled_by_gateway = True
            if not deadline.expired():
                deadline.reschedule(0)

    def finish(self, kept_alive: bool) -> None:
        """Count the end of a request that was in flight."""
        self.in_flight -= 1
        if kept_alive:
            self._last_kept_alive = self._clock()

    @contextlib.asynccontextmanager
    async def slot(self, scope: Scope, context: request_context.RequestContext | None) -> AsyncIterator[None]:
        """Hold one of the `maxRequests` slots, and a share of the memory budget. Raises BusyError."""
        if len(self._slots) >= self._max_requests:
            raise BusyError(f"The gateway has {self._max_requests} requests open. Try again shortly.", 1)
        deadline = asyncio.timeout(None)
        self._slots[deadline] = context
        try:
            async with deadline:
                with _OPEN.track_inprogress(), self._budget.track_request():
                    yield
        except TimeoutError:
            if not deadline.expired():
                raise
            message = "The gateway had to stop before this request was finished. Send it again."
            raise RequestError(message, 503, code="gateway_stopped", retry_after=1) from None
        finally:
            del self._slots[deadline]
            if _route(scope):
                self._last_work = self._clock()


class AdmissionMiddleware:
    """Admits or rejects each HTTP request and WebSocket, records it, and tells the client of a failure."""

    def __init__(self, app: ASGIApp, controller: AdmissionController, errors: StreamErrorFormat) -> None:
        self._app = app
        self._controller = controller
        self._errors = errors

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The server reads the method of its own scope, to leave out the body of a response to HEAD.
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
                    # These lead to the request's body, which must not wait for the garbage collector.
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
        keyless = _KEYLESS.fullmatch(scope["path"])
        if self._controller.keys and not keyless:
            self._controller.keys.check(Headers(scope=scope))
        if keyless or _LOOKUPS.fullmatch(scope["path"]):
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
    if scope["path"] in _UNRECORDED:
        return contextlib.nullcontext()
    # A WebSocket's scope names no method.
    return request_context.recording(request_id, scope.get("method", "GET"), Headers(scope=scope))


def _route(scope: Scope) -> str | None:
    """The pattern that the request matched, once it has been routed."""
    return getattr(scope.get("route"), "path", None)
