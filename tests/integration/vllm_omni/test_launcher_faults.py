"""Drains, hangs, load and traces on real vLLM-Omni. A start takes a minute, so each test checks much."""

import contextlib
import io
import os
import re
import shutil
import socket
import time
from concurrent import futures
from pathlib import Path

import av
import httpx
import psutil
import pytest
from yarl import URL

from omnistage_api import loader, wiring
from omnistage_api.cells import plan
from omnistage_api.contract.cell_member import API_PORT, CONNECTOR_PORT, STATUS_PORT
from omnistage_api.contract.load import StageLoad
from omnistage_api.resolved import resolve
from omnistage_runtime.vllm_omni.launcher import draining, warmup
from tests.support.observability.collector import CALLER, TRACE, TRACEPARENT, Collector
from tests.support.vllm_omni import fake_cells, servers
from tests.support.vllm_omni.qwen3_tts_pods import ENV, SPEECH_BYTES, START_SECONDS

pytestmark = [pytest.mark.upstream, pytest.mark.processes, pytest.mark.slow]

REQUEST = "5e" * 16
HEADERS = {"X-Request-Id": REQUEST, "traceparent": TRACEPARENT}
SPEECH = {
    "model": "tts",
    "voice": "tiny",
    "input": "Hello.",
    "response_format": "pcm",
    "stream_format": "audio",
}
STALL_SECONDS = 15
UNKNOWN = b"\xff" * 4
# Python runs this before the launcher, to give it a small /dev/shm of its own, marked as an emptyDir is.
OWN_SHARED_MEMORY = """
import os, sys
mount = 'mount -t tmpfs -o size=64m,mode=3777 shm /dev/shm && for _ in 1 2; do "$@"; echo "exit $?"; done'
os.execvp("unshare", ["unshare", "-Urm", "sh", "-c", mount, "-", sys.executable, *sys.argv[1:]])
"""


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        yield collector


@pytest.fixture
def client():
    with httpx.Client(trust_env=False, timeout=servers.REQUEST_SECONDS) as client:
        yield client


def split(name, folder, stall_seconds=STALL_SECONDS, **timeouts):
    document = servers.manifest(name)
    document["spec"]["timeouts"] = {"stallSeconds": stall_seconds} | timeouts
    return servers.cell(document, layout="PerStage", folder=folder)


def eventually(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def load_when(cell, condition):
    url = str(URL(cell.url).with_port(STATUS_PORT) / "load")
    return eventually(lambda: condition(load := StageLoad(**httpx.get(url, trust_env=False).json())) and load)


def endings(cell):
    statuses = [each.wait(servers.REQUEST_SECONDS) for each in cell.processes]
    files = sorted(cell.folder.glob("member-*/termination-log"))
    return statuses, [file.read_text().partition(wiring.LOG_MARK)[0] for file in files]


def check_each_pod_named_and_traced_the_request(cell, collector, stages):
    for log, stage in zip(cell.logs(), stages, strict=True):
        assert f"omnistage: {stage} began request_id={REQUEST}\n" in log
        (span,) = collector.spans(stage)
        assert (span.trace, span.parent, span.events) == (TRACE, CALLER, ["first step"])
        assert span.attributes["omnistage.outcome"] == "finished"


def test_speech_is_measured_and_traced_and_a_frozen_engine_ends_its_cell(tmp_path, client, collector):
    with split("qwen3_tts", tmp_path) as cell, futures.ThreadPoolExecutor(12) as threads:
        client.headers.update(cell.admin())

        def speak(headers=None):
            return client.post(f"{cell.url}/v1/audio/speech", json=SPEECH, headers=headers).content

        assert [len(each) for each in threads.map(speak, [HEADERS, *[None] * 11])] == [SPEECH_BYTES] * 12
        load = load_when(cell, lambda load: load.admitted == 12 and not load.open)
        assert (load.stage, load.chunks) == ("qwen3_tts", 12 * 4)
        assert 0 < load.busy_seconds <= load.seconds
        assert load.queue_seconds > 0
        assert load.limit > 4
        time.sleep(STALL_SECONDS + 5)
        assert len(speak()) == SPEECH_BYTES

        family = psutil.Process(cell.processes[1].pid).children(recursive=True)
        (engine,) = (each for each in family if "StageEngineCoreProc" in " ".join(each.cmdline()))
        engine.suspend()
        with pytest.raises(httpx.TransportError):
            speak()
        statuses, causes = endings(cell)
    assert statuses == [wiring.EXIT_CELL_BROKEN, wiring.EXIT_STALLED]
    assert causes[1].startswith("code2wav: Its engine's process has been frozen for")
    check_each_pod_named_and_traced_the_request(cell, collector, ["qwen3_tts", "code2wav"])


def test_a_connector_port_that_leads_nowhere_ends_the_cell(tmp_path, client, monkeypatch):
    monkeypatch.setenv(warmup.SWITCH_VARIABLE, "0")  # Its request would open the port.
    with split("qwen3_tts", tmp_path) as cell, socket.create_server((URL(cell.url).host, CONNECTOR_PORT)):
        with pytest.raises(httpx.TransportError):
            client.post(f"{cell.url}/v1/audio/speech", json=SPEECH, headers=cell.admin())
        statuses, causes = endings(cell)
    assert statuses == [wiring.EXIT_CELL_BROKEN, wiring.EXIT_STALLED]
    assert re.match(r"code2wav: For \d+ s it has had no input for a request", causes[1])


def test_a_long_video_is_no_hang_and_its_cell_stays_until_it_is_fetched(tmp_path, client, collector):
    stall_seconds = 3
    with split("minimax_h3", tmp_path, stall_seconds, drainSeconds=1) as cell:
        client.headers.update(cell.admin())

        def film(steps, size, headers=None):
            form = {"prompt": "A fox.", "seconds": "8", "size": size, "aspect_ratio": "1:1"}
            made = client.post(
                f"{cell.url}/v1/videos", data=form | {"num_inference_steps": steps}, headers=headers
            )
            return f"{cell.url}/v1/videos/{made.raise_for_status().json()['id']}"

        first = film(2, "64x64")
        eventually(lambda: client.get(f"{first}/content").is_success)
        job = film(200, "128x128", HEADERS)
        cell.processes[1].terminate()
        eventually(lambda: client.get(job).json()["status"] not in ("queued", "in_progress"))
        load = load_when(cell, lambda load: not load.working)
        assert (load.open, load.stage) == (1, "dit")
        time.sleep(draining.NOTICE_SECONDS)
        assert client.post(f"{cell.url}/v1/videos", data={"prompt": "An owl."}).status_code == 503
        with av.open(io.BytesIO(client.get(f"{job}/content").content)) as video:
            assert len(list(video.decode(video=0))) > 100
        assert endings(cell)[0] == [wiring.EXIT_CELL_BROKEN, 0]
    check_each_pod_named_and_traced_the_request(cell, collector, ["encoder", "dit"])
    assert collector.spans("dit")[0].attributes["omnistage.work_seconds"] > stall_seconds


def test_aborts_leave_nothing_in_shared_memory_and_a_full_one_fails_loudly_and_is_cleared(tmp_path, client):
    spec = loader.parse(servers.manifest("qwen3_tts")).spec
    (entry,), (host,) = spec.placement.accelerators, fake_cells.hosts(1)
    (member,) = plan.members(
        resolve(spec), "cell", host, [(entry, group) for group in resolve(spec).groups(entry)]
    )
    url, long = f"http://{host}:{API_PORT}/v1/audio/speech", SPEECH | {"max_new_tokens": 2000}
    with fake_cells.pod(tmp_path, spec, member, host, ("-c", OWN_SHARED_MEMORY), **ENV) as pod:
        pod.expect("omnistage: Ready", START_SECONDS)
        client.headers.update(fake_cells.admin(tmp_path))
        shared = Path(f"/proc/{pod.process.pid}/root/dev/shm")
        for _ in range(5):
            with client.stream("POST", url, json=long) as left:
                next(left.iter_bytes())
        eventually(lambda: pod.output.count("omnistage: code2wav aborted") == 5)
        eventually(lambda: not list(shared.glob("*speech*")))

        with client.stream("POST", url, json=long) as answer:
            pieces = answer.iter_bytes()
            next(pieces)
            with (shared / "filler").open("wb", buffering=0) as filler:
                while "exit " not in pod.output and shutil.disk_usage(shared).free:
                    with contextlib.suppress(OSError):
                        os.write(filler.fileno(), bytes(1 << 20))
            with pytest.raises(httpx.TransportError):
                list(pieces)
        pod.expect(r"was killed by SIGBUS. /dev/shm is full.\n(?s:.*)omnistage: Ready", START_SECONDS)
        client.headers.update(fake_cells.admin(tmp_path))
        wav = client.post(url, json=SPEECH | {"response_format": "wav"}).content
        assert (wav[:8], wav[36:44], len(wav)) == (b"RIFF" + UNKNOWN, b"data" + UNKNOWN, 44 + SPEECH_BYTES)
