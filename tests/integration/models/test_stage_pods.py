"""Real engines in a stage pod: vLLM with a frozen engine core, and Piper under ten times its load."""

import asyncio
import signal
import time

import psutil
import pytest
import yaml

from hack import paths
from omnistage_api import wiring
from tests.support.runtime.stage_pod import StagePod
from tests.support.speech.story import STORY

pytestmark = [pytest.mark.models, pytest.mark.slow]

BYTES_PER_SECOND = 2 * 24_000


def part_of_voice(*stage_ids):
    document = yaml.safe_load((paths.ROOT / "deploy" / "voice.yaml").read_text())
    spec = document["spec"]
    spec["topology"]["stages"] = [
        spec["topology"]["stages"][old] | {"stage_id": new, "input_sources": [new - 1] if new else []}
        for new, old in enumerate(stage_ids)
    ]
    spec["deploy"]["stages"] = [
        spec["deploy"]["stages"][old] | {"stage_id": new} for new, old in enumerate(stage_ids)
    ]
    del spec["stages"]
    return document


async def test_vllm_is_no_hang_in_a_long_prefill_and_is_one_when_its_core_is_frozen(tmp_path):
    document = part_of_voice(1)
    # The prompt is then read in hundreds of steps, none of which gives a chunk.
    document["spec"]["deploy"]["stages"][0] |= {"max_num_seqs": 1, "max_num_batched_tokens": 2}
    async with StagePod(tmp_path, document, stallSeconds=4).serving(240) as pod:
        pod.gateway.http.timeout = 240
        assert (await pod.ask(" ".join(STORY * 3), max_tokens=1)).status_code == 200
        assert (await pod.load()).busy_seconds > 4
        family = psutil.Process(pod.command.process.pid).children(recursive=True)
        (core,) = [each for each in family if "EngineCor" in each.name()]
        core.send_signal(signal.SIGSTOP)
        assert (await pod.ask("Hello?")).json()["error"]["code"] == "stage_unavailable"
        assert await pod.finish() == wiring.EXIT_STALLED
    assert pod.termination_message.startswith("thinker: Its engine had work, and made no progress for 4 s.")


async def hear(pod, text):
    """The status, the time until it came, and the seconds of gaps for a player with no buffer."""
    asked, gaps, dry_at = time.monotonic(), 0.0, None
    body = {"input": text, "response_format": "pcm"}
    async with pod.gateway.http.stream("POST", "/v1/audio/speech", json=body) as response:
        waited = time.monotonic() - asked
        async for data in response.aiter_bytes():
            now = time.monotonic()
            gaps += max(0, now - (dry_at or now))
            dry_at = max(now, dry_at or now) + len(data) / BYTES_PER_SECOND
    return response.status_code, waited, gaps


@pytest.mark.parametrize("sentences", [1, 3, 12])
async def test_those_admitted_of_a_cold_burst_on_piper_play_with_no_gap(tmp_path, sentences):
    async with StagePod(tmp_path, part_of_voice(2, 3)).serving(120) as pod:
        heard = await asyncio.gather(*(hear(pod, " ".join(["Hi.", *STORY[:sentences]])) for _ in range(100)))
        for status in (200, 429):
            waits = sorted(round(waited, 1) for found, waited, _ in heard if found == status)
            print(f"{len(waits)} got {status}, after so many seconds: {waits}")
        assert {status for status, *_ in heard} == {200, 429}
        assert sum(gaps for status, _, gaps in heard if status == 200) == 0


async def test_piper_under_ten_times_its_load_leaves_no_gap(tmp_path):
    text, asked = " ".join(STORY[:3]), []
    async with StagePod(tmp_path, part_of_voice(2, 3)).serving(120) as pod:
        began = time.monotonic()
        await hear(pod, text)
        lone_seconds = time.monotonic() - began
        for _ in range(200):
            asked.append(asyncio.create_task(hear(pod, text)))
            await asyncio.sleep(lone_seconds / 10)
        heard = await asyncio.gather(*asked)
    for status in (200, 429):
        waits = [waited for found, waited, _ in heard if found == status]
        print(f"{len(waits)} got {status}, the last after {max(waits):.2f} s")
    assert {status for status, *_ in heard} == {200, 429}
    assert sum(gaps for status, _, gaps in heard if status == 200) == 0
