"""A stage pod's launcher and processes under load, in a drain, and when they hang."""

import asyncio
import re
import signal

import psutil
import pytest

from omnistage_api import wiring
from tests.support.runtime.fake_pipelines import manifest
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.stage_pod import TOKEN, StagePod
from tests.support.runtime.waits import until

pytestmark = pytest.mark.processes


def thinker(engine, **sizing):
    document = manifest(("thinker",), thinker=sizing)
    document["spec"]["topology"]["stages"][0]["engine"] = f"tests.doubles.unruly.{engine}"
    return document


async def test_the_slow_stage_shows_and_rejects_and_both_finish_their_requests_in_a_drain(tmp_path):
    document = manifest(
        ("thinker", "voice"), thinker={"concurrency": 1, "delay": 0.1}, voice={"concurrency": 1}
    )
    async with StagePod(tmp_path, document, queueSeconds=3).serving() as pod:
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
    async with StagePod(tmp_path, thinker("Stuck", helper=True), stallSeconds=2).serving() as pod:
        asking = asyncio.create_task(pod.ask("stick"))
        await until(pod.is_working)
        if draining:
            pod.command.process.terminate()
        assert (await asking).json()["error"]["code"] == "stage_unavailable"
        assert await pod.finish() == wiring.EXIT_STALLED
    assert pod.termination_message.startswith("thinker: Its engine had work, and made no progress for 2 s.")


async def test_a_drain_ends_on_time_though_the_engine_cannot_be_closed(tmp_path):
    async with StagePod(tmp_path, thinker("Stuck"), drainSeconds=0).serving() as pod:
        asking = asyncio.create_task(pod.ask("stick"))
        await until(pod.is_working)
        pod.command.process.terminate()
        assert ((await asking).status_code, await pod.finish()) == (503, 0)


async def test_an_engine_that_fails_its_check_and_cannot_be_closed_is_killed(tmp_path):
    async with StagePod(tmp_path, thinker("Stuck")).serving() as pod:
        await pod.ask("break@thinker")
        assert await pod.finish() == 1
    assert pod.termination_message == "thinker: RuntimeError: the double was told to break"


def test_a_frozen_stage_is_killed_by_its_launcher(tmp_path):
    pod = StagePod(tmp_path, manifest(("thinker",)), stallSeconds=2)
    with pod.command as command:
        command.expect("thinker: ready")
        (stage,) = psutil.Process(command.process.pid).children()
        stage.send_signal(signal.SIGSTOP)
        assert command.finish() == wiring.EXIT_STALLED
    assert pod.termination_message == "thinker: Its process was frozen, or its event loop blocked, for 2 s."


def test_a_pod_clears_its_own_shared_memory_names_its_devices_and_passes_on_no_secret(tmp_path):
    (tmp_path / "shm").mkdir()
    (tmp_path / "shm").chmod(0o2777)
    (leftover := tmp_path / "shm" / "psm_1234").touch()
    document = thinker("Indiscreet", env={"MY_PASSWORD": "one-from-the-spec"})
    pod = StagePod(tmp_path, document, {"HF_TOKEN": "one-from-a-secret", "NVIDIA_VISIBLE_DEVICES": "GPU-a"})
    with pod.command as command:
        assert command.finish() == 1
    assert not leftover.exists()
    assert re.search("thinker: Platform: cpu. Devices seen: .*NVIDIA_VISIBLE_DEVICES=GPU-a", command.output)
    assert pod.termination_message == "thinker: RuntimeError: *** *** ***"
    assert command.output.count("*** *** ***") >= 3
    assert not any(secret in command.output for secret in ("one-from", TOKEN))


def test_a_pod_s_stages_load_one_after_another(tmp_path):
    """Each measures its device's free memory as it loads."""
    with StagePod(tmp_path, manifest(("thinker", "voice"), thinker={"load_seconds": 0.5})).command as command:
        command.expect("voice: loading a double")
        assert command.output.index("thinker: ready") < command.output.index("voice: ")
