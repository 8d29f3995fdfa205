"""Gives each request's time in a stage of this pod two lines in its log, and a span."""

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
    """None unless the standard variables name a collector."""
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


def note(stay: RequestTiming, stage: str, log: Callable[[bytes], object], tracer: "Tracer | None") -> None:
    tag = RequestTag.within(stay.engine_id)
    what = "began" if stay.ended_at is None else f"{stay.outcome} in {stay.ended_at - stay.began_at:.3f} s"
    log(f"omnistage: {stage} {what} request_id={tag.request or stay.engine_id.rstrip('+')}\n".encode())
    if tracer and tag.traceparent and stay.ended_at is not None:
        _export(tracer, stay, stage, tag, stay.ended_at)


def _export(tracer: "Tracer", stay: RequestTiming, stage: str, tag: RequestTag, ended_at: float) -> None:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    attributes: dict[str, str | float] = {
        "omnistage.request_id": tag.request,
        "omnistage.stage": stage,
        "omnistage.outcome": stay.outcome,
        "omnistage.steps": stay.steps,
        "omnistage.work_seconds": stay.work_seconds,
    }
    parent = TraceContextTextMapPropagator().extract({"traceparent": tag.traceparent})
    span = tracer.start_span(stage, parent, trace.SpanKind.SERVER, attributes, start_time=_ns(stay.began_at))
    if stay.first_step_at is not None:
        span.add_event("first step", timestamp=_ns(stay.first_step_at))
    if stay.outcome == "failed":
        span.set_status(trace.StatusCode.ERROR)
    span.end(_ns(ended_at))


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)
