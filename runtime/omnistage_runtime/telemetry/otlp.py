"""Sends spans to a collector, as OpenTelemetry's standard variables say.

Given an unknown value, the SDK only warns and uses its default, so values are checked here first.
An unsupported value only turns tracing off, and does not stop the process, because a cluster may inject
that value into every pod.
"""

import contextlib
import logging
import math
import os
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from omnistage_runtime.errors import StartError

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

logger = logging.getLogger(__name__)

# How long a stopping process waits for the collector to take its last spans.
FLUSH_SECONDS = 2

_ENDPOINT = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"
_PROTOCOL = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"
_UNSUPPORTED = "Tracing is off: %s is %r, and only these are supported: %s."
_SAMPLERS = "always_on", "always_off", "traceidratio"
# Maps each setting's variables to its supported values. Of the variables, the first that is set is used.
_SUPPORTED = {
    ("OTEL_TRACES_EXPORTER",): ("otlp",),
    _PROTOCOL: ("http/protobuf",),
    ("OTEL_TRACES_SAMPLER",): (*_SAMPLERS, *(f"parentbased_{sampler}" for sampler in _SAMPLERS)),
    ("OTEL_PROPAGATORS",): ("tracecontext", "tracecontext,baggage", "baggage,tracecontext"),
}


def is_enabled(env: Mapping[str, str]) -> bool:
    """Return whether spans are to be exported. Raises StartError for a malformed value."""
    name, endpoint = _setting(env, *_ENDPOINT)
    is_disabled = _value(env, "OTEL_SDK_DISABLED") == "true" or _value(env, "OTEL_TRACES_EXPORTER") == "none"
    if is_disabled or not endpoint:
        return False
    for names, supported in _SUPPORTED.items():
        variable, value = _setting(env, *names)
        if value and value not in supported:
            logger.warning(_UNSUPPORTED, variable, value, "; ".join(supported))
            return False
    if not endpoint.startswith(("http://", "https://")):
        # The message does not quote the value, which may hold a password.
        raise StartError(f"{name} must be a URL that starts with http:// or https://.")
    if _value(env, "OTEL_TRACES_SAMPLER").endswith("ratio"):
        _check_ratio(*_setting(env, "OTEL_TRACES_SAMPLER_ARG"))
    return True


@contextlib.contextmanager
def tracer(service: str) -> Iterator["Tracer"]:
    """Yield a tracer. A thread exports its spans, from a queue that drops them if the collector is down."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk import resources
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # At lower levels, this logger would quote each malformed `tracestate` header that a client sends.
    logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
    given = resources.OTELResourceDetector().detect()
    resource = resources.Resource.create({resources.SERVICE_NAME: service}).merge(given)
    try:
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        names = ", ".join(sorted(name for name in os.environ if name.startswith("OTEL_")))
        raise StartError(f"One of {names} is not valid: {error}") from None
    try:
        yield provider.get_tracer("omnistage")
    finally:
        # Shut down on a thread, because the SDK waits for up to 30 s, and that timeout cannot be set.
        flushing = threading.Thread(target=provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)


def _setting(env: Mapping[str, str], *names: str) -> tuple[str, str]:
    """Return the name and value of the first variable that is set.

    If none is, return the first name and "".
    """
    name = next((name for name in names if env.get(name)), names[0])
    return name, _value(env, name)


def _value(env: Mapping[str, str], name: str) -> str:
    return env.get(name, "").lower()


def _check_ratio(name: str, value: str) -> None:
    try:
        ratio = float(value or 1)
    except ValueError:
        ratio = math.nan
    if not 0 <= ratio <= 1:
        raise StartError(f"{name} is {value!r}, but must be a number from 0 to 1.")
