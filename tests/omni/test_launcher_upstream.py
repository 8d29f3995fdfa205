"""The launcher, as a pod runs it, over real vLLM-Omni and tiny Qwen3-TTS."""

import contextlib
import re

import httpx
import openai
import pytest

from omnistage_api import loading, resolve, wiring
from omnistage_api.cells import plan
from omnistage_api.cells.member import API_PORT, STATUS_PORT
from tests.omni import servers, stand_ins, upstream

pytestmark = [pytest.mark.upstream, pytest.mark.slow]

START_SECONDS = 900
ENV = {"PYTHONPATH": upstream.environment()["PYTHONPATH"]}


def speak(url):
    with httpx.Client(trust_env=False) as http:
        client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
        return client.audio.speech.create(
            model="tts", voice="tiny", input="Hello.", response_format="pcm"
        ).content


def get(host, path):
    return httpx.get(f"http://{host}:{STATUS_PORT}{path}", trust_env=False)


def test_stages_on_one_device_load_in_turn_and_a_dead_engine_ends_the_cell(tmp_path):
    """The head runs both stages, and the worker a late replica of the talker."""
    spec = loading.parse(servers.manifest("qwen3_tts")).spec
    (entry,) = spec.placement.accelerators
    (both,) = resolve.groups(spec, entry)
    talker = both._replace(stage_ids=(0,), unit=wiring.Unit(stages=both.unit.stages[:1]))
    hosts = stand_ins.hosts(2)
    members = plan.members(spec, "cell", hosts[0], [(entry, both), (entry, talker)])
    # On a CPU the plan gives no stage a device, and so no turn.
    sharing = [stage.model_copy(update={"devices": [0]}) for stage in members[0].stages]
    members[0] = members[0].model_copy(update={"stages": sharing})
    with contextlib.ExitStack() as stack:
        head, worker = (
            stack.enter_context(stand_ins.pod(tmp_path / host, spec, member, host, **ENV))
            for member, host in zip(members, hosts, strict=True)
        )
        for each in (head, worker):
            each.expect("omnistage: Ready", START_SECONDS)
        steps = re.findall(r"omnistage: (Load\w+ \w+)", head.output)
        assert steps == ["Loading qwen3_tts", "Loaded qwen3_tts", "Loading code2wav", "Loaded code2wav"]
        assert "omnistage: vLLM-Omni 0.30.0 on vLLM 0.30.0" in worker.output
        assert [get(host, "/health").status_code for host in hosts] == [200, 200]
        assert len(speak(f"http://{hosts[0]}:{API_PORT}/v1")) == 40 * 1920 * 2
        assert "vllm_omni:e2e_request_latency_s" in get(hosts[0], "/metrics").text

        (engine,) = (each for each in worker.family() if "StageEngineCoreProc" in " ".join(each.cmdline()))
        engine.kill()
        assert (head.finish(), worker.finish()) == (wiring.EXIT_CELL_BROKEN, 137)
    cause = "qwen3_tts: StageEngineCoreProc_stage0_replica1 was killed by SIGKILL."
    assert (worker.folder / "termination-log").read_text().startswith(cause + wiring.LOG_MARK)
    assert (head.folder / "termination-log").read_text().endswith(f"at {hosts[1]}) failed: {cause}")
