"""A request's stay in one process: its id in each log record, its span, and one line on how it ended."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from omnistage_runtime import current_request, errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.telemetry import logs, tracing


@dataclass
class RequestScope:
    span: tracing.Span
    started: float
    subject: str
    outcome: str = "finished"
    cause: str = ""
    """A status and a code. Never an error's message, which may quote the request."""

    def end_with(self, error: BaseException) -> None:
        error = errors.first_error(error)
        if not isinstance(error, Exception):
            self.outcome = "aborted"
            return
        self.outcome, self.cause = "failed", error_label(error)
        mark_span_failed(self.span, error)

    def line(self, seconds: float) -> str:
        cause = f" ({self.cause})" if self.cause else ""
        trace = f" trace_id={trace_id}" if (trace_id := self.span.trace_id) else ""
        return f"{self.subject} {self.outcome}{cause} in {seconds:.3f} s{trace}"


def error_label(error: Exception) -> str:
    if not isinstance(error, RequestError):
        return type(error).__name__
    return f"{error.status} {error.code}" if error.code else str(error.status)


def mark_span_failed(span: tracing.Span, error: Exception) -> None:
    """A request that is refused has not gone wrong."""
    if not isinstance(error, RequestError) or error.status >= 500:
        span.fail(error_label(error))


@contextlib.contextmanager
def track(request: str, name: str, parent: Mapping[str, str]) -> Iterator[RequestScope]:
    with (
        current_request.serving(request),
        tracing.span(name, parent, {"omnistage.request_id": request}) as span,
    ):
        here = RequestScope(span, time.monotonic(), name)
        try:
            yield here
        except BaseException as error:
            here.end_with(error)
            raise
        finally:
            span.set_attributes({"omnistage.outcome": here.outcome})
            logs.request_logger.info("%s", here.line(time.monotonic() - here.started))
