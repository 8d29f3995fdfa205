"""The metrics, log line and span for each outcome of a request, in both gateways."""

import asyncio
import logging
import re
import uuid

import httpx
import prometheus_client
import pytest

from omnistage_runtime.telemetry import logs, tracing
from tests.doubles import pictures
from tests.support.observability.collector import CALLER, TRACE, TRACEPARENT
from tests.support.runtime.payloads import silence
from tests.support.runtime.waits import until, with_timeout

pytestmark = pytest.mark.processes

SPEECH = "/v1/audio/speech"
RESPONSES, CUT = "omnistage_responses_total", "omnistage_responses_cut_total"


def saying(text):
    return {"input": text, "response_format": "pcm"}


@pytest.fixture
def ending(caplog):
    """Waits for the gateway's one line, and gives it without the id and the time."""
    caplog.set_level(logging.INFO, logs.request_logger.name)

    async def ending():
        (line,) = await until(lambda: re.findall(r"\b((?:GET|POST)\b.*) in [\d.]+ s", caplog.text))
        return line

    return ending


@pytest.mark.parametrize(
    ("text", "without", "status", "line"),
    [
        ("hello", (), 200, "finished (200)"),
        (" ", (), 400, "refused (400)"),
        ("fail@voice", (), 500, "failed (500 stage_failed)"),
        ("hello", ("voice",), 503, "failed (503 stage_unavailable)"),
    ],
)
async def test_a_response_is_counted_by_its_status_and_logged(
    start, metric_increase, ending, text, without, status, line
):
    pipeline = await start(("voice",), without)
    for probe in ("/health", "/ready", "/metrics"):
        await pipeline.http.get(probe)
    assert (await pipeline.http.post(SPEECH, json=saying(text))).status_code == status
    assert await ending() == f"POST {SPEECH} {line}"
    assert (metric_increase(RESPONSES, str(status)), metric_increase(CUT)) == (1, 0)


async def test_a_stream_that_breaks_after_its_status_line_is_not_taken_for_a_success(
    start, metric_increase, ending
):
    pipeline = await start(("voice",))
    with pytest.raises(httpx.RemoteProtocolError):
        await pipeline.http.post(SPEECH, json=saying("one two fail@voice"))
    assert await ending() == f"POST {SPEECH} cut (500 stage_failed)"
    assert metric_increase(CUT) == 1


async def test_a_client_that_disconnects_is_no_failure(start, metric_increase, ending):
    pipeline = await start(("voice",))
    async with pipeline.http.stream("POST", SPEECH, json=saying("one two pause@voice")):
        pass
    assert await ending() == f"POST {SPEECH} aborted (200)"
    assert metric_increase(CUT) == 0


async def test_a_stage_that_falls_behind_causes_an_underrun(start, metric_increase, ending):
    pipeline = await start(("voice",))
    async with pipeline.http.stream("POST", SPEECH, json=saying("one pause@voice")) as response:
        await asyncio.sleep(0.2)
        pipeline.engine("voice").resume.set()
        await response.aread()
    await ending()
    assert (
        metric_increase("omnistage_audio_underruns_total"),
        metric_increase("omnistage_audio_streams_total", "gaps"),
    ) == (
        1,
        1,
    )
    assert metric_increase("omnistage_audio_seconds_total") == pytest.approx(0.2)


async def test_an_edge_counts_its_chunks_its_time_and_its_wait_for_a_slow_receiver(start, metric_increase):
    pipeline = await start(("relay", "voice"))
    words = ["pause@voice", *["a"] * 1500]
    asking = asyncio.create_task(pipeline.http.post(SPEECH, json=saying(" ".join(words)) | {"speed": 4}))
    edge = "0", "1", "SharedMemoryConnector"
    await until(lambda: metric_increase("omnistage_edge_chunks_total", *edge) > 1000)
    await asyncio.sleep(0.05)
    pipeline.engine("voice").resume.set()
    assert (await asking).status_code == 200
    assert metric_increase("omnistage_edge_chunks_total", *edge) == len(words)
    assert metric_increase("omnistage_edge_bytes_total", *edge) == sum(len(word) + 1 for word in words)
    assert metric_increase("omnistage_edge_send_seconds_total", *edge) > 0
    assert metric_increase("omnistage_edge_blocked_seconds_total", *edge) > 0


def series():
    families = prometheus_client.REGISTRY.collect()
    return {(sample.name, *sample.labels.values()) for family in families for sample in family.samples}


async def test_no_series_comes_from_a_client_s_text_or_from_a_new_replica(start):
    pipeline = await start(("voice",))

    async def day():
        text = uuid.uuid4().hex
        await pipeline.stages["voice"].pop().kill()
        await pipeline.add("voice")
        for body in (saying(text), saying("hi") | {"voice": text}, saying("hi") | {"model": text}, {text: 1}):
            await pipeline.http.post(SPEECH, json=body, headers={"X-Request-Id": text})
        for method, path in (("GET", f"/{text}"), ("GET", f"/v1/models/{text}"), (text.upper(), SPEECH)):
            await pipeline.http.request(method, path)
        await pipeline.http.get("/metrics")
        return series()

    assert await day() == await day()


async def test_no_series_outlives_its_cell(proxy_servers):
    gateway = proxy_servers.gateway()

    async def day():
        name = uuid.uuid4().hex
        gateway.set_heads(await proxy_servers.cell(name))
        for method, path in (("POST", "/tokenize"), ("GET", f"/{name}"), ("GET", f"/v1/responses/{name}")):
            await gateway.json(method, path)
        await gateway.text("/metrics")
        return {key for key in series() if name not in key}

    assert await day() == await day()


async def test_each_attempt_has_a_span_even_if_its_stage_never_sends_one(start, collector, ending):
    with tracing.exporting("all"):
        pipeline = await start(("voice",))
        asking = asyncio.create_task(pipeline.http.post(SPEECH, json=saying("pause@voice")))
        await until(pipeline.used)
        (await pipeline.add("voice")).engine.resume.set()
        await pipeline.stages["voice"][0].kill()
        assert (await asking).status_code == 200
        await ending()
    (request,) = collector.spans(f"POST {SPEECH}")
    attempts = [(s.attributes["omnistage.attempt"], s.failed, s.parent) for s in collector.spans("attempt")]
    assert attempts == [(1, True, request.id), (2, False, request.id)]
    assert not request.failed


async def test_a_video_job_continues_under_the_id_and_in_the_trace_of_its_request(serve, collector):
    with tracing.exporting("all"):
        pipeline = await serve(pictures.manifest("video"))
        response = await pipeline.http.post("/v1/videos", json={"prompt": "pause@filmer"})
        pipeline.engine("filmer").resume.set()

        async def completed():
            return (await pipeline.http.get(f"/v1/videos/{response.json()['id']}")).json()["completed_at"]

        await until(completed)
    spans = [
        span
        for span in collector.spans()
        if response.headers["X-Request-Id"] in span.attributes.get("omnistage.request_id", "")
    ]
    assert {span.name for span in spans} == {"POST /v1/videos", "video", "reader", "filmer"}
    assert len({span.trace for span in spans}) == 1


async def test_a_cell_gets_the_id_and_the_trace(proxy_servers, collector, ending):
    with tracing.exporting("gateway"):
        gateway = proxy_servers.gateway(await proxy_servers.cell("a"))
        async with gateway.http.post("/tokenize", headers={"Traceparent": TRACEPARENT}) as response:
            sent = (await response.json())["headers"]
        assert await ending() == "POST /tokenize finished (200)"
    (span,) = collector.spans()
    assert (span.name, span.trace, span.parent) == ("POST /tokenize", TRACE, CALLER)
    assert sent["traceparent"] == f"00-{TRACE}-{span.id}-01"
    assert sent["x-omnistage-request-id"] == response.headers["X-Request-Id"]
    assert response.headers["X-Request-Id"] == span.attributes["omnistage.request_id"]
    assert span.attributes["omnistage.cell"] == "a"


async def test_a_cell_s_stream_is_measured_and_its_loss_is_counted(proxy_servers, metric_increase, ending):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    asking = asyncio.ensure_future(gateway.http.post(SPEECH))
    (await with_timeout(cell.streams.get())).send(silence(0.5))
    async with await asking:
        cell.die()
        assert (await ending()).startswith(f"POST {SPEECH} cut (50")
    assert metric_increase("omnistage_first_output_seconds_count", "speech", "audio") == 1
    assert metric_increase("omnistage_audio_seconds_total") == pytest.approx(0.5)
    assert metric_increase(CUT) == 1
