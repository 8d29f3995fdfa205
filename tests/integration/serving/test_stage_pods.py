"""A stage pod's launcher and processes under load, in a drain, and when they hang."""

import asyncio
import contextlib
import re
import signal
import socket

import httpx
import psutil
import pytest

from omnistage_api import loader, wiring
from omnistage_api.contract.load import StageLoad
from omnistage_api.resolved import resolve
from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from tests.support.api import manifests
from tests.support.runtime import commands, in_process
from tests.support.runtime.fake_pipelines import manifest
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.payloads import user_messages
from tests.support.runtime.waits import until

pytestmark = pytest.mark.processes

HOST, TOKEN = in_process.HOST, "the-token-of-the-links"

# Its ports are free ones, and its /dev/shm is a folder of the test's.
SCRIPT = """
import sys
from pathlib import Path
from omnistage_api import policies, wiring
from omnistage_runtime.launcher import children, pod, termination
from omnistage_runtime.vllm_omni import shared_memory
termination.LOG, shared_memory.FOLDER, children.EXIT_SECONDS = Path("termination-log"), Path("shm"), 0.5
wiring.link_port, wiring.http_port = {0}.__getitem__, {1}.__getitem__
raise SystemExit(pod.run(Path.cwd(), "r1", {2!r}, policies.Timeouts(**{3})))
"""


def thinker(engine, **sizing):
    document = manifest(("thinker",), thinker=sizing)
    document["spec"]["topology"]["stages"][0]["engine"] = f"tests.doubles.unruly.{engine}"
    return document


class Pod:
    """All of a manifest's stages."""

    def __init__(self, folder, document, env=(), **timeouts):
        spec, self._folder, self._document = loader.parse(document).spec, folder, document
        graph = resolve(spec).graph
        self._names = [stage.model_stage for stage in graph.stages]
        unit = wiring.UnitSettings(
            stages=[manifests.settings(spec, stage.stage_id, "cpu") for stage in graph.stages]
        )
        (folder / wiring.GRAPH_FILE).write_text(graph.model_dump_json())
        (folder / wiring.UNIT_FILE).write_text(unit.model_dump_json())
        (folder / wiring.TOKEN_FILE).write_text(TOKEN)
        (folder / "termination-log").touch()
        with contextlib.ExitStack() as stack:
            ports = [
                stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in self._names * 2
            ]
        self._links, self._https = ports[::2], ports[1::2]
        script = SCRIPT.format(self._links, self._https, HOST, timeouts)
        self.command = commands.Command(folder, "-c", script, **dict(env))

    @property
    def last_words(self):
        return (self._folder / "termination-log").read_text()

    @contextlib.asynccontextmanager
    async def serving(self, seconds=30):
        """With a gateway in the test's process."""
        with self.command:
            await asyncio.to_thread(self.command.expect, f"{self._names[-1]}: ready", seconds)
            membership = handshake.Membership("r1", self._folder / wiring.TOKEN_FILE)
            self.gateway = in_process.Pipeline(self._document, membership)
            try:
                await asyncio.sleep(0)
                found = [
                    StageEndpoint(n, Address(HOST, port), ready=True) for n, port in enumerate(self._links)
                ]
                self.gateway.replicas.update(found)
                await asyncio.wait_for(self.gateway.replicas.has_been_ready.wait(), 30)
                yield self
            finally:
                await self.gateway.close()

    async def ask(self, text, **more):
        return await self.gateway.http.post(
            "/v1/chat/completions",
            json={"model": self.gateway.replicas.graph.served_model_name, "messages": user_messages(text)}
            | more,
        )

    async def get(self, path, stage_id=0):
        async with httpx.AsyncClient(verify=False, trust_env=False) as http:
            return (await http.get(f"http://{HOST}:{self._https[stage_id]}{path}")).raise_for_status().text

    async def load(self, stage_id=0):
        return StageLoad.model_validate_json(await self.get("/load", stage_id))

    async def is_working(self):
        return (await self.load()).busy_seconds

    async def finish(self):
        return await asyncio.to_thread(self.command.finish)


async def test_the_slow_stage_shows_and_refuses_and_both_finish_their_requests_in_a_drain(tmp_path):
    document = manifest(
        ("thinker", "voice"), thinker={"concurrency": 1, "delay": 0.1}, voice={"concurrency": 1}
    )
    async with Pod(tmp_path, document, queueSeconds=3).serving() as pod:
        asked = [pod.ask("one two three", modalities=["text", "audio"]) for _ in range(8)]
        answers = await asyncio.gather(*asked)
        refused = [each for each in answers if each.status_code != 200]
        assert {(each.status_code, "Retry-After" in each.headers) for each in refused} == {(429, True)}
        slow, fed, page = await pod.load(0), await pod.load(1), await pod.get("/metrics")
        assert slow.busy_seconds > fed.busy_seconds
        assert slow.queue_seconds > fed.queue_seconds
        assert (slow.open, fed.open) == (0, 0)
        # One that the other stage refuses first may be aborted before this one has looked at it.
        assert 8 - len(refused) <= slow.admitted <= 8 - slow.refused
        assert slow.refused + fed.refused >= len(refused)
        assert metric(page, "omnistage_stage_refusals_total", stage="thinker") == slow.refused
        assert metric(page, "omnistage_stage_busy_seconds_total") == slow.busy_seconds
        assert metric(page, "omnistage_stage_queue_wait_seconds_count") == 8 - len(refused)
        assert "\nomnistage_shared_memory_bytes " in page

        async def is_open():
            return (await pod.load()).busy_seconds > slow.busy_seconds

        last = asyncio.create_task(pod.ask(words := " ".join("abcdefghijkl"), modalities=["text", "audio"]))
        await until(is_open)
        pod.command.process.terminate()
        await until(lambda: not pod.gateway.replicas.usable(1))
        assert "ok" in await pod.get("/health", 1)
        assert (await last).json()["choices"][0]["message"]["audio"]["transcript"] == words
        assert await pod.finish() == 0


@pytest.mark.parametrize("draining", [False, True], ids=["serving", "draining"])
async def test_a_stuck_engine_loses_its_requests_and_its_pod_exits_with_the_cause(tmp_path, draining):
    async with Pod(tmp_path, thinker("Stuck", helper=True), stallSeconds=2).serving() as pod:
        asking = asyncio.create_task(pod.ask("stick"))
        await until(pod.is_working)
        if draining:
            pod.command.process.terminate()
        assert (await asking).json()["error"]["code"] == "stage_unavailable"
        assert await pod.finish() == wiring.EXIT_STALLED
    assert pod.last_words.startswith("thinker: Its engine had work, and made no progress for 2 s.")


async def test_a_drain_ends_on_time_though_the_engine_cannot_be_closed(tmp_path):
    async with Pod(tmp_path, thinker("Stuck"), drainSeconds=0).serving() as pod:
        asking = asyncio.create_task(pod.ask("stick"))
        await until(pod.is_working)
        pod.command.process.terminate()
        assert ((await asking).status_code, await pod.finish()) == (503, 0)


async def test_an_engine_that_fails_its_check_and_cannot_be_closed_is_killed(tmp_path):
    async with Pod(tmp_path, thinker("Stuck")).serving() as pod:
        await pod.ask("break@thinker")
        assert await pod.finish() == 1
    assert pod.last_words == "thinker: RuntimeError: the double was told to break"


def test_a_frozen_stage_is_killed_by_its_launcher(tmp_path):
    pod = Pod(tmp_path, manifest(("thinker",)), stallSeconds=2)
    with pod.command as command:
        command.expect("thinker: ready")
        (stage,) = psutil.Process(command.process.pid).children()
        stage.send_signal(signal.SIGSTOP)
        assert command.finish() == wiring.EXIT_STALLED
    assert pod.last_words == "thinker: Its process was frozen, or its event loop blocked, for 2 s."


def test_a_pod_clears_its_own_shared_memory_names_its_devices_and_passes_on_no_secret(tmp_path):
    (tmp_path / "shm").mkdir()
    (tmp_path / "shm").chmod(0o2777)
    (leftover := tmp_path / "shm" / "psm_1234").touch()
    document = thinker("Indiscreet", env={"MY_PASSWORD": "one-from-the-spec"})
    pod = Pod(tmp_path, document, {"HF_TOKEN": "one-from-a-secret", "NVIDIA_VISIBLE_DEVICES": "GPU-a"})
    with pod.command as command:
        assert command.finish() == 1
    assert not leftover.exists()
    assert re.search("thinker: Platform: cpu. Devices seen: .*NVIDIA_VISIBLE_DEVICES=GPU-a", command.output)
    assert pod.last_words == "thinker: RuntimeError: *** *** ***"
    assert command.output.count("*** *** ***") >= 3
    assert not any(secret in command.output for secret in ("one-from", TOKEN))
