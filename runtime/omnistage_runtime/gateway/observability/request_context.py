"""One HTTP request in either gateway, from its headers to its last byte, even if it reaches no stage."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from omnistage_runtime.gateway.observability import metrics
from omnistage_runtime.telemetry import request_scope

# What nginx gives a request whose client left before there was an answer.
_LEFT = 499
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})

_current: ContextVar["RequestContext | None"] = ContextVar("visit", default=None)


class RequestContext:
    def __init__(self, stay: request_scope.RequestScope, method: str) -> None:
        self.stay, self._method = stay, method
        self.route: str | None = None
        """The pattern that matched, never the client's own path."""
        self.status = _LEFT
        self.disconnected = False
        """Whether the client went away before the answer's end."""
        self.cancelled_by_gateway = False
        """Whether a stopping gateway has given it up."""
        self.failure = ""
        """Not the error itself, whose traceback would keep the request's body."""

    def close(self) -> None:
        stay, span = self.stay, self.stay.span
        stay.subject = f"{self._method} {self.route}" if self.route else self._method
        span.set_attributes({"http.request.method": self._method}, stay.subject)
        span.set_attributes({"http.route": self.route} if self.route else {})
        span.set_attributes({"http.response.status_code": self.status} if self.status != _LEFT else {})
        metrics.RESPONSES.labels(metrics.status_label(self.status)).inc()
        stay.outcome, stay.cause = self._ending()
        if stay.outcome == "cut":
            metrics.CUT.inc()
        if stay.outcome in ("cut", "failed"):
            span.fail(stay.cause)

    def _ending(self) -> tuple[str, str]:
        cause = self.failure or str(self.status)
        if self.status == _LEFT:
            return "aborted", ""
        if self.status >= 400:
            return "refused" if self.status < 500 else "failed", cause
        if self.failure:
            return "cut", cause
        return "aborted" if self.disconnected else "finished", cause


@contextlib.contextmanager
def recording(request_id: str, method: str, headers: Mapping[str, str]) -> Iterator[RequestContext]:
    """Within it, `current_request.get_id()` is the id. The caller sets the visit's `route` and `status`."""
    method = method if method in _METHODS else "HTTP"
    with request_scope.track(request_id, method, headers) as stay:
        token = _current.set(here := RequestContext(stay, method))
        try:
            yield here
        finally:
            _current.reset(token)
            here.close()


def arrival_time() -> float:
    """When the request that is being served arrived."""
    return here.stay.started if (here := _current.get()) else time.monotonic()


def has_response_started() -> bool:
    """Whether its status line has been sent."""
    return (here := _current.get()) is not None and here.status != _LEFT


def cancellation_outcome() -> str:
    """The outcome of a request whose work was cancelled: by its client, or by the gateway."""
    return "failed" if (here := _current.get()) and here.cancelled_by_gateway else "aborted"


def record_failure(error: Exception) -> None:
    """The status line does not show a failure that comes after it."""
    if here := _current.get():
        here.failure = request_scope.error_label(error)


def record_disconnect() -> None:
    if here := _current.get():
        here.disconnected = True
