"""One request's trace and log lines, from real processes under `omnistage run`."""

import json
import re
import signal
from types import SimpleNamespace

import httpx
import pytest

from tests.support.observability.collector import CALLER, TRACE, TRACEPARENT, Collector
from tests.support.runtime import commands
from tests.support.runtime.fake_pipelines import manifest
from tests.support.runtime.payloads import user_messages
from tests.support.runtime.waits import TIMEOUT_SECONDS

pytestmark = pytest.mark.processes

STAGES = "thinker", "voice"
PRIVATE = "xyzzy"
CHAT = "POST /v1/chat/completions"


def run(folder, names, tracing=None, **env):
    document = manifest(names)
    document["spec"] |= {"tracing": tracing} if tracing else {}
    (folder / "manifest.json").write_text(json.dumps(document))
    return commands.run(folder, "manifest.json", no_proxy="127.0.0.1", **env)


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """A request that succeeds, one that a stage fails, and one that a stage refuses in the client's words."""
    folder = tmp_path_factory.mktemp("run")
    secrets = {"Authorization": f"Bearer {PRIVATE}", "baggage": f"user={PRIVATE}"}
    with (
        Collector() as collector,
        run(folder, STAGES, {"endpoint": collector.url}) as command,
        httpx.Client(base_url=command.url(), verify=False, trust_env=False, timeout=TIMEOUT_SECONDS) as http,
    ):

        def ask(text, voice="tone", **headers):
            body = {"model": "doubles", "messages": user_messages(text), "modalities": ["text", "audio"]}
            body["audio"] = {"voice": voice, "format": "wav"}
            return http.post(f"/chat/completions?q={PRIVATE}", json=body, headers=secrets | headers)

        answers = [ask(PRIVATE, traceparent=TRACEPARENT), ask(f"{PRIVATE} fail@voice"), ask("hi", PRIVATE)]
        assert [answer.status_code for answer in answers] == [200, 500, 400]
        command.process.send_signal(signal.SIGINT)
        assert command.finish() == 0
    good, bad, refused = (answer.headers["X-Request-Id"] for answer in answers)
    logs = {name: (folder / "logs" / f"{name}.log").read_text() for name in ("gateway", *STAGES)}
    return SimpleNamespace(
        collector=collector, good=good, bad=bad, refused=refused, logs=logs, console=command.output
    )


def trace_of(day, request):
    spans = day.collector.spans()
    (trace,) = {span.trace for span in spans if span.attributes.get("omnistage.request_id") == request}
    return {span.name: span for span in spans if span.trace == trace}


def test_a_request_is_one_trace_under_its_client_s_with_a_span_for_each_stage(day):
    spans = trace_of(day, day.good)
    names = {span.id: name for name, span in spans.items()} | {CALLER: "client"}
    # Text and audio come over different connections, so either may be first.
    spans[CHAT].events.sort(reverse=True)
    assert {name: (names[s.parent], s.resource["service.name"], s.events) for name, s in spans.items()} == {
        CHAT: ("client", "omnistage-gateway", ["first text", "first audio"]),
        "attempt": (CHAT, "omnistage-gateway", []),
        "thinker": ("attempt", "omnistage-thinker", ["input", "first output"]),
        "voice": ("attempt", "omnistage-voice", ["input", "first output"]),
    }
    assert (spans[CHAT].trace, spans[CHAT].attributes["http.response.status_code"]) == (TRACE, 200)
    assert not any(span.failed for span in spans.values())


def test_a_failure_marks_the_stage_that_had_it_and_a_rejection_marks_none(day):
    failed = {name: s.attributes["error.type"] for name, s in trace_of(day, day.bad).items() if s.failed}
    assert failed == {CHAT: "500 stage_failed", "attempt": "500 stage_failed", "voice": "RuntimeError"}
    assert not any(span.failed for span in trace_of(day, day.refused).values())


def test_every_process_logs_one_line_under_the_id_that_the_client_got(day):
    for name, log in day.logs.items():
        (line,) = (line for line in log.splitlines() if day.good in line and "finished" in line)
        assert re.fullmatch(rf"INFO {name}: \[{day.good}\] .+ finished.* in [\d.]+ s trace_id={TRACE}", line)
    assert f"[{day.bad}] Attempt 1 failed (RuntimeError) in " in day.logs["voice"]
    assert day.good not in day.console


def test_nothing_that_a_client_sent_is_in_a_span_or_a_log(day):
    assert PRIVATE.encode() not in b"".join(day.collector.bodies)
    assert PRIVATE not in "".join([*day.logs.values(), day.console])


def test_a_malformed_variable_stops_the_start_with_its_name(tmp_path, collector):
    with run(tmp_path, STAGES, OTEL_EXPORTER_OTLP_ENDPOINT="127.0.0.1:4318") as command:
        assert command.finish() != 0
    assert "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL" in command.output
    assert "Traceback" not in command.output
