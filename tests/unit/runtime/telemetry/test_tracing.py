"""The SDK's standard variables, clients' headers, and a collector that does not answer."""

import pytest

from omnistage_runtime.errors import StartError
from omnistage_runtime.telemetry import otlp, tracing
from tests.support.observability.collector import CALLER, TRACE, TRACEPARENT


@pytest.fixture
def trace(collector, monkeypatch):
    """Makes one span under these headers and variables. Gives what arrived, and what would be passed on."""

    def trace(headers=(), **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        with tracing.exporting("ours"), tracing.span("work", dict(headers), {}):
            onward = tracing.carrier()
        return collector.spans(), onward

    return trace


@pytest.mark.parametrize(
    ("env", "service"),
    [
        ({}, "ours"),
        ({"OTEL_SERVICE_NAME": "theirs"}, "theirs"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=theirs"}, "theirs"),
        (
            {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"},
            "ours",
        ),
    ],
)
def test_the_service_is_named_by_the_variables_first(trace, env, service):
    (span,), _ = trace(**env)
    assert span.resource["service.name"] == service


@pytest.mark.parametrize(
    "env",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_SDK_DISABLED": "TRUE", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
        {"OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_it_can_be_turned_off(trace, env):
    assert trace({"traceparent": TRACEPARENT}, **env) == ([], {})


def test_a_request_that_is_not_sampled_tells_the_stages_so_and_a_client_s_choice_wins(trace):
    never = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}
    spans, onward = trace(**never)
    assert (spans, int(onward["traceparent"][-2:], 16) & 1) == ([], 0)
    (span,), _ = trace({"traceparent": TRACEPARENT}, **never)
    assert (span.trace, span.parent) == (TRACE, CALLER)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_TRACES_SAMPLER", "jaeger_remote"),
        ("OTEL_PROPAGATORS", "b3"),
    ],
)
def test_a_standard_value_that_is_not_supported_turns_tracing_off_with_a_warning(trace, caplog, name, value):
    assert trace(**{name: value}) == ([], {})
    assert f"Tracing is off: {name} is {value!r}" in caplog.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "me:hunter2@127.0.0.1:4318"),
        ("OTEL_TRACES_SAMPLER_ARG", "10%"),
        ("OTEL_TRACES_SAMPLER_ARG", "2"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
    ],
)
def test_a_malformed_value_is_rejected_by_name(trace, name, value):
    with pytest.raises(StartError, match=name) as raised:
        trace(**{"OTEL_TRACES_SAMPLER": "traceidratio", name: value})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("headers", "joined", "state"),
    [
        ({"tracestate": "vendor=1", "baggage": "user=" + "x" * 4000}, True, "vendor=1"),
        ({"tracestate": ",".join(f"k{n}={'x' * 200}" for n in range(30))}, True, ""),
        ({"tracestate": "not a state"}, True, ""),
        ({"traceparent": f"01-{TRACE}-{CALLER}-01-{'x' * 60_000}"}, False, ""),
        ({"traceparent": f"00-{'0' * 32}-{CALLER}-01"}, False, ""),
        ({"traceparent": "\xff\x1b[2J"}, False, ""),
    ],
    ids=["baggage", "long state", "bad state", "long parent", "zero parent", "bad parent"],
)
def test_little_of_a_client_s_headers_goes_on_and_none_is_logged(trace, caplog, headers, joined, state):
    (span,), onward = trace({"traceparent": TRACEPARENT} | headers)
    assert (span.trace == TRACE, span.state) == (joined, state)
    assert onward.pop("traceparent").startswith(f"00-{span.trace}-{span.id}-")
    assert onward == ({"tracestate": state} if state else {})
    assert not caplog.records


def test_neither_spans_nor_the_end_wait_for_a_collector_that_hangs(collector, monkeypatch):
    monkeypatch.setattr(otlp, "FLUSH_SECONDS", 0.01)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "8")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    collector.answering.clear()
    with tracing.exporting("ours"):
        for _ in range(50):
            with tracing.span("work", {}, {}):
                pass
            assert collector.asked.wait(30)
    assert not collector.spans()
