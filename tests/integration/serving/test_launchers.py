"""`omnistage run` and a stage pod's launcher as real processes: their output, and their cleanup."""

import asyncio
import functools
import json
import os
import signal
import socket
import sys
from pathlib import Path

import httpx
import openai
import pytest

from omnistage_api import loader, wiring
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from tests.support.runtime import commands, in_process
from tests.support.runtime.fake_pipelines import manifest
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.payloads import user_messages

pytestmark = pytest.mark.processes

ALONE = ("thinker",)


@pytest.fixture
def run(tmp_path):
    def run(document, *options):
        (tmp_path / "manifest.json").write_text(json.dumps(document))
        return commands.run(tmp_path, "manifest.json", *options, TMPDIR=str(tmp_path))

    return run


async def ask(command, text, **options):
    async with in_process.client(command.url()) as client:
        answer = await client.chat.completions.create(
            model="doubles", messages=user_messages(text), **options
        )
    return answer.choices[0].message


def with_stage(name, **fields):
    document = manifest((name,))
    document["spec"]["topology"]["stages"][0] |= fields
    return document


async def test_it_shows_progress_serves_and_leaves_nothing_after_ctrl_c(run, tmp_path):
    with run(manifest(("thinker", "voice"), thinker={"prefix": "You said", "helper": True})) as command:
        assert (await ask(command, "hi", modalities=["text", "audio"])).audio.transcript == "You said hi"
        metrics = command.expect(
            r"(?s)^Starting doubles on .*"
            r"\d s  voice: importing the engine tests.doubles.engines.Tone\n.*"
            r"\d s  voice: loading a double\n.*"
            r"\d s  voice: ready; metrics at (\S+)\n.*Serving"
        )[1]
        async with httpx.AsyncClient(verify=False, trust_env=False) as http:
            assert metric((await http.get(metrics)).text, "omnistage_stage_chunks_total") == 3
            assert (await http.get(metrics.replace("metrics", "health"))).json() == {"status": "ok"}
            page = await http.get(command.expect(r"Try it in a browser at (\S+)\n")[1])
            assert page.text.startswith("<!doctype html>")
        assert len(command.family()) == 4
        os.killpg(command.process.pid, signal.SIGINT)
        assert command.finish() == 0
    assert "Traceback" not in command.output
    assert "so it gets SharedMemoryConnector" in (tmp_path / "logs" / "thinker.log").read_text()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)], ids=["int", "kill"]
)
def test_no_process_outlives_a_signal_in_mid_load(run, number, status):
    with run(manifest(ALONE, thinker={"load_seconds": 600, "helper": True})) as command:
        command.expect("loading a double")
        assert len(command.family()) == 3
        os.killpg(command.process.pid, number)
        assert command.finish() == status
    assert "Traceback" not in command.output


async def test_a_stage_that_dies_fails_its_request_and_stops_the_run(run):
    with run(manifest(ALONE, thinker={"helper": True})) as command:
        with pytest.raises(openai.InternalServerError) as raised:
            await ask(command, "exit@thinker")
        assert raised.value.code == "stage_unavailable"
        assert command.finish() == 1
    assert "thinker: It exited with status 3.\nThe stages' logs are in " in command.output


def stage_processes(command):
    return [process for process in command.family() if "omnistage_runtime.stage" in process.cmdline()]


def with_two_replicas(**sizing):
    return manifest(ALONE, thinker={"num_replicas": 2, **sizing})


async def test_a_replica_that_has_a_sibling_is_started_again_and_its_stream_goes_on(run):
    words = " ".join(map(str, range(40)))
    with run(with_two_replicas(delay=0.02)) as command:
        async with in_process.client(command.url()) as client:
            chat = functools.partial(client.chat.completions.create, model="doubles", stream=True)
            streams = [await chat(messages=user_messages(words)) for _ in range(2)]
            killed, sibling = stage_processes(command)
            killed.kill()
            for stream in streams:
                assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == words
        command.expect(r"(?s)(thinker-\d): exited, and is being started again.*SIGKILL.*\1: ready")
        sibling.kill()
        assert (await ask(command, "still here")).content == "still here"
        command.process.terminate()
        assert command.finish() == 0


def test_the_run_stops_when_no_replica_of_a_stage_can_be_started_again(run, tmp_path):
    (model := tmp_path / "model").mkdir()
    document = with_two_replicas()
    document["spec"]["topology"]["stages"][0] |= {
        "engine": "tests.doubles.engines.Fetcher",
        "model": str(model),
    }
    with run(document) as command:
        command.url()
        model.rmdir()
        first, second = stage_processes(command)
        first.kill()
        command.expect("could not be started again.*is not a folder here")
        assert command.process.poll() is None
        second.kill()
        assert command.finish() == 1


@pytest.mark.parametrize("is_repeated", [False, True], ids=["once", "twice"])
async def test_ctrl_c_lets_open_requests_finish_unless_it_is_repeated(run, is_repeated):
    words = "pause@thinker" if is_repeated else "word " * 30
    with run(manifest(ALONE, thinker={"delay": 0.1})) as command:
        async with in_process.client(command.url()) as client:
            stream = await client.chat.completions.create(
                model="doubles", messages=user_messages(f"first {words} last"), stream=True
            )
            command.process.send_signal(signal.SIGINT)
            command.expect("Stopping once open requests have ended")
            if is_repeated:
                command.process.send_signal(signal.SIGINT)
            else:
                assert [chunk.choices[0].delta.content async for chunk in stream].count(" last") == 1
            assert command.finish() == 0
    assert "Traceback" not in command.output


async def test_a_file_in_the_working_directory_hides_no_package(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the wrong numpy')")
    (tmp_path / "manifest.json").write_text(json.dumps(manifest(ALONE)))
    script = Path(sys.executable).with_name("omnistage")
    with commands.Command(tmp_path, script, "run", "-f", "manifest.json", "--port", 0) as command:
        assert (await ask(command, "hi")).content == "hi"
        command.process.terminate()
        assert command.finish() == 0


async def test_stall_seconds_alone_bounds_the_silence_of_an_engine(run):
    document = manifest(ALONE, thinker={"delay": 0.1})
    document["spec"]["timeouts"] = {"stallSeconds": 2}
    with run(document) as command:
        command.url()
        stuck = asyncio.create_task(ask(command, "pause@thinker"))
        await ask(command, "word " * 40)
        with pytest.raises(openai.InternalServerError, match=r"raise timeouts\.stallSeconds") as raised:
            await stuck
        assert raised.value.status_code == 504
        assert (await ask(command, "step@thinker")).content == "step@thinker"


async def test_an_engine_that_fails_its_check_stops_the_run(run, tmp_path):
    with run(manifest(ALONE)) as command:
        await ask(command, "break@thinker")
        assert command.finish() == 1
    assert "thinker: RuntimeError: the double was told to break" in command.output
    assert "Traceback" in (tmp_path / "logs" / "thinker.log").read_text()


def test_a_port_in_use_is_reported_before_anything_loads(run):
    with socket.create_server((in_process.HOST, 0)) as taken:
        port = taken.getsockname()[1]
        with run(manifest(ALONE), "--port", port) as command:
            assert command.finish() == 1
    assert command.output == f"Cannot listen on port {port}: Address already in use; use --port.\n"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"engine": "tests.doubles.engines.Nothing"},
            "Cannot import the engine tests.doubles.engines.Nothing",
        ),
        (
            {"engine": "tests.doubles.engines.Fetcher", "model": "no/such"},
            "The model no/such (revision main) ",
        ),
    ],
    ids=["engine", "model"],
)
def test_what_is_missing_is_named(run, fields, words):
    with run(with_stage("thinker", **fields)) as command:
        assert command.finish() == 1
    assert f"\nthinker: {words}" in command.output
    assert "Traceback" not in command.output


def pod(folder, manifest, after=None):
    """A pod's launcher, for which a name resolves once a file of that name exists."""
    spec = loader.parse(manifest).spec
    unit = resolve(spec).groups(Accelerator(platform="cpu"))[0].unit.model_copy(update={"after": after})
    (folder / wiring.GRAPH_FILE).write_text(resolve(spec).graph.model_dump_json())
    (folder / wiring.UNIT_FILE).write_text(unit.model_dump_json())
    (folder / "termination-log").touch()
    script = f"""
import socket
from pathlib import Path
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.launcher import pod
from omnistage_runtime.process import dev_shm, termination
dev_shm.FOLDER = Path("shm")
termination.LOG = Path("termination-log")
socket.getaddrinfo = lambda host, *_: [Path(host).stat()]
raise SystemExit(pod.run(Path.cwd(), "r1", {in_process.HOST!r}, Timeouts()))
"""
    return commands.Command(folder, "-c", script)


def test_a_pod_starts_after_the_one_that_shares_its_device_and_exits_with_66_if_it_has_no_model(tmp_path):
    model = str(tmp_path / "absent")
    with pod(
        tmp_path, with_stage("thinker", engine="tests.doubles.engines.Fetcher", model=model), "first"
    ) as command:
        command.expect("Waiting for first")
        (tmp_path / "first").touch()
        assert command.finish() == 66
    assert (tmp_path / "termination-log").read_text() == f"thinker: The model {model} is not a folder here."


def test_a_pod_that_is_stopped_while_it_waits_has_started_nothing_and_says_so(tmp_path):
    with pod(tmp_path, with_stage("thinker"), "never") as command:
        command.expect("Waiting for never")
        assert len(command.family()) == 1
        command.process.terminate()
        assert command.finish() == wiring.EXIT_STOPPED_EARLY
