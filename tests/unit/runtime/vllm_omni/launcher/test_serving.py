"""A cell at work, over the double of upstream: how it drains, reports its load, and ends when it hangs."""

import asyncio
import json
import os
import signal

import aiohttp
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from omnistage_api import wiring
from omnistage_api.contract.cell_member import API_PORT
from omnistage_runtime.vllm_omni.launcher import draining, stalls
from tests.doubles.upstream_api import sound
from tests.support.runtime.waits import until
from tests.support.vllm_omni.fake_cells import timeouts

pytestmark = pytest.mark.processes

BROKEN, STALLED = wiring.EXIT_CELL_BROKEN, wiring.EXIT_STALLED
TEXT = "Hello there."
TRACE, PARENT = "ab" * 16, "cd" * 8


async def statuses(cell):
    return [each.status for each in await cell.exits()]


async def film(cell):
    async with cell.post("/v1/videos", data={"prompt": TEXT}) as answer:
        return f"/v1/videos/{(await answer.json())['id']}"


@pytest.mark.parametrize("signalled", [0, 1], ids=["head", "worker"])
async def test_stopping_any_member_finishes_the_cell_s_streams_and_takes_no_more(cell, tmp_path, signalled):
    cell.plan().start()
    await cell.ready()
    (tmp_path / "stuck-1").touch()
    stream = asyncio.create_task(cell.speak(TEXT))
    await cell.load_when(lambda load: load.working)
    cell.pods[signalled].stop()
    await until(lambda: cell.pods[0].cell.own.api.is_admission_closed)
    assert await cell.health() == [503, 503]
    async with cell.post("/v1/audio/speech", json={"input": TEXT}) as late:
        assert (late.status, (await late.json())["error"]["code"]) == (503, "cell_stopping")
    (tmp_path / "stuck-1").unlink()
    assert await stream == sound(TEXT)
    exits = await cell.exits()
    assert (exits[signalled].status, exits[1 - signalled].status) == (0, BROKEN)
    assert str(exits[1 - signalled]).endswith(f"at {cell.host(signalled)}) was stopped.")


async def test_a_video_holds_the_cell_past_its_drain_until_it_is_fetched(cell, tmp_path):
    cell.plan().start(timeouts=timeouts(drain=0))
    await cell.ready()
    (tmp_path / "stuck-0").touch()
    job = await film(cell)
    cell.pods[1].stop()
    await until(lambda: cell.pods[0].cell.own.api.is_admission_closed)
    assert (await cell.get(0, f"{job}/content", API_PORT))[0] == 404
    (tmp_path / "stuck-0").unlink()
    await cell.load_when(lambda load: (load.open, load.working, load.retained) == (1, 0, 1))
    assert json.loads((await cell.get(0, job, API_PORT))[1])["status"] == "completed"
    await asyncio.sleep(5 * draining.POLL_SECONDS)
    assert await cell.get(0, f"{job}/content", API_PORT) == (200, TEXT)
    assert await statuses(cell) == [BROKEN, 0]


async def test_a_drain_has_limits_and_breaks_what_outlasts_them(cell):
    cell.plan(layout="SinglePod").start(timeouts=timeouts(drain=0.2, video_drain=0.6))
    await cell.ready()
    await film(cell)
    stream = asyncio.create_task(cell.speak(TEXT * 1000))
    await cell.load_when(lambda load: (load.open, load.retained) == (2, 1))
    cell.pods[0].stop()
    assert await statuses(cell) == [0]
    assert cell.reports[0][-1] == "The drain timed out, with 2 requests or videos left"
    with pytest.raises(aiohttp.ClientError):
        await stream


async def test_the_head_has_the_whole_cell_s_load_and_each_pod_names_and_traces_a_request(cell):
    spans, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    cell.plan(stages=[{"stage_id": 1, "max_num_seqs": 1}]).start(tracer=provider.get_tracer("test"))
    await cell.ready()
    idle = await cell.load_when(lambda load: load.limit)
    assert (idle.open, idle.admitted, idle.busy_seconds, idle.queue_seconds, idle.stage) == (0, 0, 0, 0, None)
    assert (await cell.get(1, "/load"))[0] == 503

    headers = {"X-Request-Id": "r-7", "traceparent": f"00-{TRACE}-{PARENT}-01"}
    streams = [cell.speak(TEXT, headers=headers), cell.speak(TEXT), cell.speak(TEXT)]
    assert await asyncio.gather(*streams) == [sound(TEXT)] * 3
    load = await cell.load_when(lambda load: load.admitted and not load.open)
    assert (load.stage, load.admitted, load.chunks) == ("code2wav", 3, 3 * (len(TEXT) - 1))
    assert 0 < load.busy_seconds <= load.seconds
    assert load.queue_seconds > 0

    await until(lambda: len(spans.get_finished_spans()) == 2)
    for index, stage in enumerate(["qwen3_tts", "code2wav"]):
        began, ended = (line for line in cell.logs[index].decode().splitlines() if "request_id=r-7" in line)
        assert (began.split()[1:3], ended.split()[1:3]) == ([stage, "began"], [stage, "finished"])
        (span,) = (each for each in spans.get_finished_spans() if each.name == stage)
        assert (f"{span.context.trace_id:x}", f"{span.parent.span_id:x}") == (TRACE, PARENT)
        assert (span.attributes["omnistage.request_id"], span.attributes["omnistage.steps"]) == (
            "r-7",
            len(TEXT),
        )


def freeze(event, stage):
    return lambda cell: os.kill(cell.events(event, stage)[0]["pid"], signal.SIGSTOP)


@pytest.mark.parametrize(
    ("fault", "faulty", "words"),
    [
        pytest.param(freeze("loaded", 1), 1, "code2wav: Its engine's process has been frozen", id="engine"),
        pytest.param("blocked", 1, "it has had no input for a request", id="connector"),
        pytest.param(
            "stuck-0", 0, "qwen3_tts: Its engine has work, and has not", id="worker", marks=pytest.mark.slow
        ),
        pytest.param(
            freeze("started", 0), 0, "API server has been frozen", id="server", marks=pytest.mark.slow
        ),
    ],
)
async def test_a_hang_ends_the_cell_though_requests_keep_coming(cell, monkeypatch, fault, faulty, words):
    monkeypatch.setattr(stalls, "NO_INPUT_MARGIN_SECONDS", 0.5)
    cell.plan().start(timeouts=timeouts(stall=1.5))
    await cell.ready()
    await cell.speak("Hi.")
    await until(lambda: all(b"finished" in log for log in cell.logs.values()))
    fault(cell) if callable(fault) else (cell.folder / fault).touch()
    streams = []
    while not cell.ended():
        assert len(streams) < 200
        streams.append(asyncio.create_task(cell.speak("Hi.")))
        await asyncio.sleep(0.1)
    exits = await cell.exits()
    assert (exits[faulty].status, exits[1 - faulty].status) == (STALLED, BROKEN)
    assert all(words in str(each) for each in exits)
    failures = await asyncio.gather(*streams, return_exceptions=True)
    assert all(isinstance(each, aiohttp.ClientError) for each in failures)


@pytest.mark.slow
async def test_a_slow_client_and_a_slow_upload_are_not_hangs(cell, monkeypatch):
    for margin in ("NO_INPUT_MARGIN_SECONDS", "NO_PROGRESS_MARGIN_SECONDS"):
        monkeypatch.setattr(stalls, margin, 0)
    cell.env["DOUBLE_STEP_SECONDS"] = "0"
    cell.plan(layout="SinglePod").start(timeouts=timeouts(stall=1.5))
    await cell.ready()
    long, may_go_on = TEXT * 400, asyncio.Event()

    async def slowly():
        yield b'{"input": '
        await may_go_on.wait()
        yield b'"Hi."}'

    async def upload():
        async with cell.post("/v1/audio/speech", data=slowly()) as answer:
            return await answer.read()

    uploading = asyncio.create_task(upload())
    async with cell.post("/v1/audio/speech", json={"input": long}) as unread:
        await until(lambda: b"code2wav finished" in cell.logs[0])
        await asyncio.sleep(2)
        assert (await cell.load_when(bool)).working == 2
        may_go_on.set()
        assert (await unread.read(), await uploading) == (sound(long), sound("Hi."))


async def test_a_failed_write_to_shared_memory_ends_the_cell_and_not_the_response(cell, tmp_path):
    cell.plan(layout="SinglePod").start()
    await cell.ready()
    (tmp_path / "full").touch()
    with pytest.raises(aiohttp.ClientError):
        await cell.speak(TEXT)
    (error,) = await cell.exits()
    assert "stage0_replica0 could not write a payload to shared memory." in str(error)
