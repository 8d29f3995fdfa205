"""A real SIGKILL, after which only what a stage had given to its kernel can still arrive."""

import asyncio
import contextlib
import functools
import os
import random
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml

from hack import paths
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from omnistage_runtime.stage.control import StageAssignment, StageReport
from tests.support.api import manifests
from tests.support.runtime import commands, faults, payloads
from tests.support.runtime.payloads import audio_part
from tests.support.runtime.waits import until

pytestmark = pytest.mark.processes


class Process:
    """A replica, started as a launcher would start it."""

    def __init__(self, assignment):
        self._control, theirs = socket.socketpair()
        with theirs:
            command = sys.executable, "-m", "omnistage_runtime.stage", str(theirs.fileno())
            self._process = subprocess.Popen(
                command, env=os.environ | commands._ENV, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self._control.sendall(assignment.model_dump_json().encode() + b"\n")
        self._assignment = assignment

    def endpoint(self):
        with self._control.makefile("rb") as lines:
            report = next(
                each for each in map(StageReport.model_validate_json, lines) if each.state != "starting"
            )
        assert report.state == "ready", report.message
        address = Address(self._assignment.host, report.link_port)
        return StageEndpoint(self._assignment.stage.stage_id, address, ready=True)

    def close(self):
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._control.close()


@pytest.fixture
def spawn(membership):
    """Starts a process for each of these stage ids. Discovery will not hear of their deaths."""

    async def spawn(pipeline, stage_ids):
        assign = functools.partial(
            StageAssignment,
            graph=pipeline.replicas.graph,
            revision=membership.revision,
            token_file=membership.token_file,
            host="127.0.0.1",
        )
        started = [Process(assign(settings=manifests.settings(pipeline._spec, n, "cpu"))) for n in stage_ids]
        for process in started:
            stack.callback(process.close)
        found = {await asyncio.to_thread(each.endpoint): each for each in started}
        pipeline.replicas.update([*pipeline.endpoints(), *found])
        await until(lambda: sum(pipeline.replicas.counts().values()) == len(pipeline.replicas.listed))

        def kill(stage_id):
            (busy,) = (each for each in pipeline.replicas.usable(stage_id) if each.requests)
            found[StageEndpoint(stage_id, busy.address, ready=True)].close()

        return kill

    with contextlib.ExitStack() as stack:
        yield spawn


@pytest.mark.slow
async def test_a_random_response_and_its_audio_agree_however_its_writer_is_killed(serve, spawn):
    """The gateway stands still around each kill, and then finds words, sounds and losses in any order."""
    kills, chance = 10, random.Random(0)
    pipeline = await serve(faults.random_echo_manifest(delay=0.005), without=["thinker", "voice"])
    kill = await spawn(pipeline, [*[0] * (kills + 1), 1])
    before = faults.resumptions()["resumed"]

    async def strike():
        for done in range(kills):
            await until(lambda done=done: faults.resumptions()["resumed"] == before + done)
            await asyncio.sleep(chance.uniform(0.02, 0.05))
            time.sleep(chance.uniform(0, 0.03))  # noqa: ASYNC251
            kill(0)
            time.sleep(0.03)  # noqa: ASYNC251

    async with asyncio.TaskGroup() as tasks:
        started = asyncio.Event()
        asking = tasks.create_task(
            faults.spoken_response(pipeline, "w " * 600, lambda text, _: text and started.set())
        )
        await started.wait()
        await strike()
    text, sound, *_ = await asking
    assert (faults.resumptions()["resumed"] - before, len(text.split())) == (kills, 600)
    assert sound == await faults.speech_bytes(pipeline, text)


@pytest.mark.slow
@pytest.mark.models
async def test_a_spoken_response_to_a_spoken_question_outlives_its_thinker(serve, spawn):
    written = yaml.safe_load((paths.ROOT / "deploy" / "voice.yaml").read_text())
    written["spec"]["deploy"]["stages"][2]["default_sampling_params"] = {"noise_scale": 0, "noise_w_scale": 0}
    pipeline = await serve(written, without=("transcriber", "thinker", "acoustic", "code2wav"))
    kill = await spawn(pipeline, [0, 1, 1, 2, 3])
    pipeline.client.timeout = 600
    spoken = await faults.speech_bytes(pipeline, "Tell me three facts about the moon.")
    question, alive = [audio_part(payloads.wav(spoken))], [True]
    text, sound, *ending = await faults.spoken_response(pipeline, question, max_tokens=64)

    def listen(_, sound):
        if sound and alive:
            alive.clear()
            kill(1)

    with faults.counting_resumptions() as outcomes:
        again, resumed, *end = await faults.spoken_response(pipeline, question, listen, max_tokens=64)
    assert (outcomes, again, end) == ({"resumed": 1}, text, ending)
    np.testing.assert_allclose(*(np.frombuffer(each, "<i2") / 2**15 for each in (resumed, sound)), atol=1e-4)
