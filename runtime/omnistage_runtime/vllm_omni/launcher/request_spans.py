"""The log lines and the trace span for each request in each stage of this pod."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from omnistage_api import wiring
from omnistage_runtime.errors import StartError
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.telemetry import otlp
from omnistage_runtime.vllm_omni.request_tags import RequestTag
from omnistage_runtime.vllm_omni.stats import RequestTiming

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer


@contextlib.contextmanager
def tracer(service: str) -> Iterator["Tracer | None"]:
    """Yield a tracer, or None if OpenTelemetry's variables name no collector."""
    with contextlib.ExitStack() as stack:
        try:
            found = stack.enter_context(otlp.tracer(service)) if otlp.is_enabled(os.environ) else None
        except StartError as error:
            raise StageExitError(str(error), 1) from None
        except ImportError as error:
            remedy = "Add opentelemetry-sdk and opentelemetry-exporter-otlp to it, or remove spec.tracing."
            message = f"The image cannot export traces: {error}. {remedy}"
            raise StageExitError(message, wiring.EXIT_WRONG_IMAGE) from None
        yield found


def record(
    timing: RequestTiming, stage: str, log: Callable[[bytes], object], tracer: "Tracer | None"
) -> None:
    """Log that a request began or ended. If it has ended and has a trace context, export its span."""
    tag = RequestTag.from_engine_request_id(timing.engine_request_id)
    request_id = tag.request_id or timing.engine_request_id.rstrip("+")
    if timing.ended_at is None:
        event = "began"
    else:
        event = f"{timing.outcome} in {timing.ended_at - timing.began_at:.3f} s"
    log(f"omnistage: {stage} {event} request_id={request_id}\n".encode())
    if tracer and tag.traceparent and timing.ended_at is not None:
        _export_span(tracer, timing, stage, tag, timing.ended_at)


def _export_span(
    tracer: "Tracer", timing: RequestTiming, stage: str, tag: RequestTag, ended_at: float
) -> None:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    attributes: dict[str, str | float] = {
        "omnistage.request_id": tag.request_id,
        "omnistage.stage": stage,
        "omnistage.outcome": timing.outcome,
        "omnistage.steps": timing.steps,
        "omnistage.work_seconds": timing.work_seconds,
    }
    parent = TraceContextTextMapPropagator().extract({"traceparent": tag.traceparent})
    span = tracer.start_span(
        stage, parent, trace.SpanKind.SERVER, attributes, start_time=_nanoseconds(timing.began_at)
    )
    if timing.first_step_at is not None:
        span.add_event("first step", timestamp=_nanoseconds(timing.first_step_at))
    if timing.outcome == "failed":
        span.set_status(trace.StatusCode.ERROR)
    span.end(_nanoseconds(ended_at))


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
