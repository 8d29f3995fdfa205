"""Tracks a request in one process: its id in each log record, its span, and a log line on how it ended."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from omnistage_runtime import current_request, errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.telemetry import logs, tracing


@dataclass
class RequestScope:
    """The span and the outcome of one request in this process."""

    span: tracing.Span
    started: float
    subject: str
    """What the final log line calls the request."""
    outcome: str = "finished"
    cause: str = ""
    """The status and code of the error, if any.

    It is never the error's message, which may quote the request.
    """

    def end_with(self, error: BaseException) -> None:
        """Record that the request failed with this error, or was aborted if it is a cancellation."""
        error = errors.first_error(error)
        if not isinstance(error, Exception):
            self.outcome = "aborted"
            return
        self.outcome = "failed"
        self.cause = error_label(error)
        mark_span_failed(self.span, error)

    def line(self, seconds: float) -> str:
        """Return the request's final log line."""
        cause = f" ({self.cause})" if self.cause else ""
        trace_id = self.span.trace_id
        trace = f" trace_id={trace_id}" if trace_id else ""
        return f"{self.subject} {self.outcome}{cause} in {seconds:.3f} s{trace}"


def error_label(error: Exception) -> str:
    """Return an error's status and code, or its type. The label never quotes the request."""
    if not isinstance(error, RequestError):
        return type(error).__name__
    return f"{error.status} {error.code}" if error.code else str(error.status)


def mark_span_failed(span: tracing.Span, error: Exception) -> None:
    """Mark the span as failed, unless the error is a rejection with a status below 500."""
    if not isinstance(error, RequestError) or error.status >= 500:
        span.fail(error_label(error))


@contextlib.contextmanager
def track(request: str, name: str, parent: Mapping[str, str]) -> Iterator[RequestScope]:
    """Track the request with this id while the block runs, in a span called `name`. Log how it ended."""
    with (
        current_request.serving(request),
        tracing.span(name, parent, {"omnistage.request_id": request}) as span,
    ):
        scope = RequestScope(span, time.monotonic(), name)
        try:
            yield scope
        except BaseException as error:
            scope.end_with(error)
            raise
        finally:
            span.set_attributes({"omnistage.outcome": scope.outcome})
            logs.request_logger.info("%s", scope.line(time.monotonic() - scope.started))
