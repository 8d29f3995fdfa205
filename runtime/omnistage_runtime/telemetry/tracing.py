"""OpenTelemetry spans, configured by the standard OTEL_* variables.

OpenTelemetry is not imported unless an endpoint is set. A span holds only an error's status and code, and
never its message, which may quote a prompt.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

from omnistage_runtime.telemetry import otlp

if TYPE_CHECKING:
    from opentelemetry import trace

Attributes: TypeAlias = Mapping[str, str | int | float]

# The only headers of a client that are read, each with the longest value that W3C Trace Context requires to
# be propagated.
_HEADERS = {"traceparent": 128, "tracestate": 512}

_tracer: "trace.Tracer | None" = None


class Span:
    """A wrapper around an OpenTelemetry span, which does nothing while tracing is off."""

    def __init__(self, inner: "trace.Span | None" = None) -> None:
        self._inner = inner

    def set_attributes(self, attributes: Attributes, name: str | None = None) -> None:
        """Add attributes to the span, and rename it if `name` is given."""
        if span := self._recording():
            span.set_attributes(attributes)
            if name:
                span.update_name(name)

    def event(self, name: str, attributes: Attributes | None = None) -> None:
        if span := self._recording():
            span.add_event(name, attributes)

    def fail(self, kind: str) -> None:
        if span := self._recording():
            from opentelemetry import trace

            span.set_attribute("error.type", kind)
            span.set_status(trace.StatusCode.ERROR)

    def end(self) -> None:
        if span := self._recording():
            span.end()

    def carrier(self) -> dict[str, str]:
        """Return the W3C Trace Context headers with which another process continues this trace."""
        headers: dict[str, str] = {}
        if self._inner:
            from opentelemetry import trace
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            TraceContextTextMapPropagator().inject(headers, trace.set_span_in_context(self._inner))
        return headers

    @property
    def trace_id(self) -> str | None:
        """The trace's id, or None unless the trace is sampled and so can be looked up."""
        context = self._inner and self._inner.get_span_context()
        return f"{context.trace_id:032x}" if context and context.trace_flags.sampled else None

    def _recording(self) -> "trace.Span | None":
        return self._inner if self._inner and self._inner.is_recording() else None


_NO_SPAN = Span()
# Omnistage does not use OpenTelemetry's global context or its global provider, because vLLM may use them.
_current: ContextVar[Span] = ContextVar("span", default=_NO_SPAN)


@contextlib.contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export spans while the block runs, if tracing is on. Raises StartError for an invalid setting."""
    global _tracer
    if not otlp.is_enabled(os.environ):
        yield
        return
    with otlp.tracer(service) as _tracer:
        try:
            yield
        finally:
            _tracer = None


def current() -> Span:
    return _current.get()


def start(name: str, attributes: Attributes) -> Span:
    """Start a client span under the current span, for a call to other processes. The caller ends it."""
    return _start(name, current().carrier(), "CLIENT", attributes)


@contextlib.contextmanager
def span(name: str, parent: Mapping[str, str], attributes: Attributes) -> Iterator[Span]:
    """Run the block in a new server span. `parent` is a request's headers, or another process's `carrier`."""
    opened = _start(name, parent, "SERVER", attributes)
    token = _current.set(opened)
    try:
        yield opened
    finally:
        _current.reset(token)
        opened.end()


def carrier() -> dict[str, str]:
    return current().carrier()


def _start(name: str, parent: Mapping[str, str], kind: str, attributes: Attributes) -> Span:
    if _tracer is None:
        return _NO_SPAN
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    given = {
        key: parent[key] for key, max_length in _HEADERS.items() if 0 < len(parent.get(key, "")) <= max_length
    }
    context = TraceContextTextMapPropagator().extract(given)
    return Span(_tracer.start_span(name, context, trace.SpanKind[kind], attributes))
