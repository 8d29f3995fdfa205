"""Records one HTTP request in either gateway: its span, its log line and its response metrics.

It covers the request from its headers to its last byte, also if the request never reaches a stage.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from omnistage_runtime.gateway.observability import metrics
from omnistage_runtime.telemetry import request_scope

# The status that NGINX logs when a client disconnects before the response starts.
_CLIENT_CLOSED = 499
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})

_current: ContextVar["RequestContext | None"] = ContextVar("request_context", default=None)


class RequestContext:
    """The route, the status and the outcome of the HTTP request that is being served."""

    def __init__(self, scope: request_scope.RequestScope, method: str) -> None:
        self.scope = scope
        self._method = method
        self.route: str | None = None
        """The pattern that matched. It is never the path that the client sent."""
        self.status = _CLIENT_CLOSED
        self.disconnected = False
        """Whether the client disconnected before the end of the response."""
        self.cancelled_by_gateway = False
        """Whether the gateway cancelled the request at the end of its drain."""
        self.failure = ""
        """The label of the request's error. The error itself is not kept, as its traceback holds the body."""

    def close(self) -> None:
        """Record how the request ended."""
        scope = self.scope
        scope.subject = f"{self._method} {self.route}" if self.route else self._method
        scope.span.set_attributes({"http.request.method": self._method}, scope.subject)
        if self.route:
            scope.span.set_attributes({"http.route": self.route})
        if self.status != _CLIENT_CLOSED:
            scope.span.set_attributes({"http.response.status_code": self.status})
        metrics.RESPONSES.labels(metrics.status_label(self.status)).inc()
        scope.outcome, scope.cause = self._outcome_and_cause()
        if scope.outcome == "cut":
            metrics.CUT.inc()
        if scope.outcome in ("cut", "failed"):
            scope.span.fail(scope.cause)

    def _outcome_and_cause(self) -> tuple[str, str]:
        """Return the `outcome` label and its cause.

        The outcome "cut" is a response that failed after its start.
        """
        cause = self.failure or str(self.status)
        if self.status == _CLIENT_CLOSED:
            return "aborted", ""
        if self.status >= 400:
            return status_outcome(self.status), cause
        if self.failure:
            return "cut", cause
        return "aborted" if self.disconnected else "finished", cause


@contextlib.contextmanager
def recording(request_id: str, method: str, headers: Mapping[str, str]) -> Iterator[RequestContext]:
    """Make this the current request while the block runs. The caller sets its `route` and `status`."""
    method = method if method in _METHODS else "HTTP"
    with request_scope.track(request_id, method, headers) as scope:
        context = RequestContext(scope, method)
        token = _current.set(context)
        try:
            yield context
        finally:
            _current.reset(token)
            context.close()


def arrival_time() -> float:
    """Return the monotonic time at which the current request arrived."""
    context = _current.get()
    return context.scope.started if context else time.monotonic()


def has_response_started() -> bool:
    """Return whether the status line of the current request's response has been sent."""
    context = _current.get()
    return context is not None and context.status != _CLIENT_CLOSED


def status_outcome(status: int) -> str:
    """Return the `outcome` label for a request that ended with this HTTP status."""
    if status < 400:
        return "finished"
    return "refused" if status < 500 else "failed"


def cancellation_outcome() -> str:
    """Return the `outcome` label for the current request, which its client or the gateway has cancelled."""
    context = _current.get()
    return "failed" if context and context.cancelled_by_gateway else "aborted"


def record_failure(error: Exception) -> None:
    """Record the current request's error. The status cannot show an error that occurs after it is sent."""
    if context := _current.get():
        context.failure = request_scope.error_label(error)


def record_disconnect() -> None:
    """Record that the client of the current request has disconnected."""
    if context := _current.get():
        context.disconnected = True
