"""What the plugin measures and what the launcher makes of it, on virtual time."""

import asyncio
import collections
import io
import re
import socket
import threading
from types import SimpleNamespace

import pytest
import tqdm

from omnistage_runtime.process import dev_shm
from omnistage_runtime.vllm_omni.launcher import cell_load, draining, stalls
from omnistage_runtime.vllm_omni.plugin import diffusion_progress
from omnistage_runtime.vllm_omni.plugin.middleware import api_counters, request_tracking
from omnistage_runtime.vllm_omni.plugin.scheduler_meter import SchedulerMeter
from omnistage_runtime.vllm_omni.request_tags import RequestTag
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"
AWAITED = ApiStats(awaited=1)


def engine(stage_id=0, seats=1, **more):
    return EngineStats(stage_id=stage_id, pid=1, seats=seats, **more)


def request(status, **more):
    return SimpleNamespace(status=SimpleNamespace(name=status), **more)


def first_stall(cell_at, api=AWAITED):
    """When, in which stage and how a cell is found stalled within an hour, with a limit of 10 s."""
    watchdog = stalls.StallWatchdog(10)
    for second in range(3600):
        cell = cell_at(second)
        signs = [
            sign for key, each in enumerate(cell) for sign in stalls.engine_signals(key, each, cell, api)
        ]
        if sign := watchdog.check([*signs, stalls.cell_signal(cell, api)], 1):
            return second, sign.stage_id, sign.message
    return None


@pytest.mark.parametrize(
    "cell_at",
    [
        lambda now: [engine(stepping=True, steps=now // 9, turn_seconds=1)],
        lambda now: [engine(stepping=True, steps=now, oldest=5), engine(1, oldest_unfed=5.1)],
        lambda now: [engine(steps=now, oldest=5), engine(oldest=9), engine(1, oldest_unfed=5.1)],
    ],
    ids=["slow steps", "queued at its feeder", "queued at one replica of its feeder"],
)
def test_slow_work_is_no_stall(cell_at):
    assert first_stall(cell_at) is None


def test_a_cell_that_nobody_waits_for_is_not_stalled():
    assert first_stall(lambda _: [engine(), engine(1, oldest_unfed=5)], ApiStats(working=3)) is None


@pytest.mark.parametrize(
    ("cell_at", "when", "stage_id", "words"),
    [
        (lambda now: [engine(steps=now), engine(stepping=True, turn_seconds=1)], 10, 0, "step in 10 s"),
        (lambda _: [engine(oldest=5, stepping=True), engine(1, oldest_unfed=5.1)], 310, 0, "in 310 s"),
        (lambda now: [engine(steps=now, oldest=6 + now), engine(1, oldest_unfed=5)], 12, 1, "no input"),
        (
            lambda _: [engine(), engine(1, oldest=5, oldest_unfed=5), engine(2, oldest_unfed=6)],
            12,
            1,
            "input",
        ),
        (lambda now: [engine(steps=now), engine(1, oldest_unfed=now if now % 2 else None)], 23, 1, "input"),
        (lambda _: [engine(), engine(1)], 14, None, "no engine has made progress in 14 s"),
    ],
    ids=[
        "one replica",
        "a feeder's first request",
        "an edge",
        "the first of two edges",
        "clients that retry",
        "the head",
    ],
)
def test_a_stall_is_laid_at_the_stage_that_has_it(cell_at, when, stage_id, words):
    found = first_stall(cell_at)
    assert found[:2] == (when, stage_id)
    assert words in found[2]


def test_a_meter_follows_requests_through_steps_that_overlap():
    now, requests = 100, {"a": request("RUNNING", arrival_time=7), "dummy_req_id": request("RUNNING")}
    meter = SchedulerMeter(0, 4, requests, lambda: now)
    for each in requests:
        meter.add_request(each)
    meter.begin_step(1, ["a"])
    now += 1
    meter.begin_step(2, ["a"])
    meter.finish_step(1)
    now += 1
    reading, (began,) = meter.read()
    assert (reading.stepping, reading.steps, reading.busy, reading.oldest) == (True, 1, 0.25, 7)
    assert (began.engine_id, began.ended_at) == ("a", None)

    requests["b"] = request("WAITING", arrival_time=9)
    meter.add_request("b")
    now += 2
    meter.finish_step(2)
    reading, _ = meter.read()
    assert (reading.stepping, reading.busy, reading.waiting) == (False, 1, 1)

    requests.pop("a").status.name, requests.pop("b").status.name = "FINISHED_STOPPED", "FINISHED_ABORTED"
    now += 1
    reading, ended = meter.read()
    assert (reading.busy, reading.oldest, reading.turn_seconds) == (0, None, 4)
    assert [(each.outcome, each.ended_at, each.steps) for each in ended] == [
        ("finished", 104, 2),
        ("aborted", 105, 0),
    ]


def test_an_idle_session_is_not_waiting_for_its_feeder():
    requests = {
        "session": request("WAITING_FOR_CHUNK", arrival_time=1, resumable=True),
        "speech": request("WAITING_FOR_CHUNK", arrival_time=2),
    }
    meter = SchedulerMeter(1, 4, requests)
    for each in requests:
        meter.add_request(each)
    reading, _ = meter.read()
    assert (reading.oldest, reading.oldest_unfed, reading.waiting, reading.busy) == (1, 2, 0, 0)


async def test_the_engines_owe_nothing_to_a_session_or_to_a_listener_that_lags(monkeypatch):
    class AsyncOmni:
        _get_unique_request_id = staticmethod(str)

        async def generate(self, prompt):
            yield counts.awaited

    async def session():
        yield "more"

    counts = api_counters.ApiCounters()
    monkeypatch.setitem(
        request_tracking.sys.modules, "vllm_omni.entrypoints.async_omni", SimpleNamespace(AsyncOmni=AsyncOmni)
    )
    request_tracking._hook_generation(counts)
    assert [(inside, counts.awaited) async for inside in AsyncOmni().generate("Hello")] == [(1, 0)]
    assert [inside async for inside in AsyncOmni().generate(prompt=session())] == [0]


def test_a_model_moves_by_its_code_or_its_progress_bar_and_other_threads_do_not_count():
    arrived, go = threading.Semaphore(0), threading.Semaphore(0)
    source = "arrived.release(); go.acquire()\n" * 2

    def places(file):
        thread = threading.Thread(
            target=exec, args=[compile(source, file, "exec"), {"arrived": arrived, "go": go}]
        )
        thread.start()
        for _ in range(2):
            arrived.acquire()
            while not go._cond._waiters:
                pass
            yield diffusion_progress.snapshot()
            go.release()
        thread.join()

    idle = diffusion_progress.snapshot()
    assert list(places("executor.py")) == [idle, idle]
    first, second = places("diffusion_model_runner.py")
    assert idle != first != second
    with tqdm.tqdm(total=2, file=io.StringIO()) as bar:
        before = diffusion_progress.snapshot()
        bar.update()
        assert before != diffusion_progress.snapshot() == diffusion_progress.snapshot()


def test_stages_that_take_turns_do_not_add_up_to_a_busy_cell():
    tally = cell_load.CellLoadAggregator(30)
    for second in range(400):
        painting = second % 4 > 0
        tally.add(
            [("ar", engine(busy=not painting)), ("dit", engine(1, busy=painting, waiting=2 * painting))], 1
        )
    load = tally.load(400, ApiStats())
    assert (load.stage, load.busy_seconds, load.queue_seconds) == ("dit", pytest.approx(300, abs=1), 600)


@pytest.mark.parametrize(
    ("stages", "limit"),
    [
        ([("talker", 8, 10), ("code2wav", 8, 1)], 32),
        ([("talker", 8, 10), ("talker", 8, 10), ("code2wav", 8, 1)], 65),
        ([("ar", 1, 2), ("dit", 1, 8)], 5),
        ([("dit", 1, 600)], 2),
        ([("dit", 1, None)], 7),
    ],
    ids=["speech", "two talkers", "images", "long videos", "nothing measured"],
)
def test_the_limit_is_what_the_slowest_stage_holds_and_clears_within_the_wait(stages, limit):
    tally = cell_load.CellLoadAggregator(30)
    tally.add([(name, engine(seats=seats, turn_seconds=turn)) for name, seats, turn in stages], 1)
    assert tally.load(1, ApiStats()).limit == limit


@pytest.mark.parametrize(
    ("arrivals", "late"),
    [([0, 0.5, 1, 1.5], 0), ([0, 3, 6, 9], 3), ([0, 0.1, 0.2, 3], 0)],
    ids=["a short first chunk", "slower than sound", "a pause within the slack"],
)
def test_a_chunk_is_late_only_if_the_cell_is_slower_than_its_listener(arrivals, late):
    counts = api_counters.ApiCounters()
    counts.record_playback(arrivals, [16, 400, 400, 400], samples_per_second=100)
    assert (counts.chunks, counts.late_chunks) == (3, late)


@pytest.mark.parametrize(
    ("status", "path", "answer", "leaves", "kept"),
    [
        ("completed", "/content", 200, False, 0),
        ("completed", "/content", 200, True, 1),
        ("completed", "/content", 206, False, 1),
        ("completed", "", 200, False, 1),
        ("failed", "", 200, False, 0),
    ],
)
async def test_a_video_is_kept_until_a_client_has_all_of_it_or_its_failure(
    monkeypatch, status, path, answer, leaves, kept
):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": answer})
        await send({"type": "http.response.body"})

    async def receive():
        return {"type": "http.disconnect" if leaves else "http.request"}

    counts, job = (
        api_counters.ApiCounters(),
        SimpleNamespace(status=SimpleNamespace(value=status), completed_at=10),
    )
    monkeypatch.setattr(api_counters, "video_jobs", lambda: {"v": job})
    monkeypatch.setattr(request_tracking, "_start_counting", lambda: counts)
    scope = {"type": "http", "method": "GET", "path": f"/v1/videos/v{path}", "headers": []}
    await request_tracking.RequestTracking(app)(scope, receive, lambda _: asyncio.sleep(0))
    assert (counts.read(20).videos, counts.read(20).open, counts.read(1e6).videos) == (kept, kept, 0)


def test_an_answer_that_waits_in_the_kernel_is_still_being_sent():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        port = server.getsockname()[1]
        with server.accept()[0] as answer:
            assert not draining._is_sending(port)
            answer.send(bytes(1 << 24), socket.MSG_DONTWAIT)
            assert draining._is_sending(port)


def test_a_tag_outlives_upstream_s_suffixes_and_makes_any_id_fit_for_a_file_name():
    tag = RequestTag.from_headers({"x-request-id": "r-1", "traceparent": TRACEPARENT})
    tagged = tag.append_to("chatcmpl-+x++~../" + "é/" * 300 + "-1a2b3c4d")
    assert RequestTag.from_engine_id(f"{tagged}__cfg_text") == tag == ("r-1", TRACEPARENT)
    assert "1a2b3c4d" in tagged
    assert re.fullmatch(r"[\w+-]{1,200}", tagged, re.ASCII), "Yuanrong's store would refuse it as a key"
    assert (
        RequestTag.from_headers({"x-request-id": "a\nb", "traceparent": "00-x"})
        == RequestTag.from_engine_id("duplex-7")
        == ("", "")
    )


def test_a_client_s_id_neither_hides_the_gateway_s_nor_passes_for_a_warm_up():
    tag = RequestTag.from_headers({"x-request-id": "mine", "x-omnistage-request-id": "ours"})
    assert tag.request_id == "ours"
    assert not any(
        tag.append_to("chatcmpl-_warmup_" + "a" * size).startswith("_warmup_") for size in range(80)
    )


@pytest.mark.parametrize(("mode", "left"), [(0o3777, []), (0o1777, ["filler"])], ids=["emptyDir", "host"])
def test_a_pod_s_shared_memory_that_is_still_full_loses_other_files_too(tmp_path, monkeypatch, mode, left):
    (tmp_path / "filler").touch()
    tmp_path.chmod(mode)
    usage = collections.namedtuple("Usage", "total free")(100, 1)
    monkeypatch.setattr(dev_shm.shutil, "disk_usage", lambda _: usage)
    dev_shm.clear(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == left
