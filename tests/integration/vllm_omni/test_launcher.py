"""The launcher, as a pod runs it, over real vLLM-Omni and tiny Qwen3-TTS."""

import contextlib
import json
import os
import re
import signal
import time

import httpx
import openai
import pytest

from omnistage_api import loader, wiring
from omnistage_api.cells import plan
from omnistage_api.contract.cell_member import API_PORT, STATUS_PORT
from omnistage_api.resolved import resolve
from omnistage_runtime.vllm_omni.launcher import draining
from tests.support.runtime import commands
from tests.support.vllm_omni import fake_cells, servers
from tests.support.vllm_omni.qwen3_tts_pods import ENV, SPEECH_BYTES, START_SECONDS

pytestmark = [pytest.mark.upstream, pytest.mark.slow]


def speak(url, headers=None, model="tts", voice="tiny"):
    with httpx.Client(trust_env=False, headers=headers) as http:
        client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
        return client.audio.speech.create(
            model=model, voice=voice, input="Hello.", response_format="pcm"
        ).content


def get(host, path):
    return httpx.get(f"http://{host}:{STATUS_PORT}{path}", trust_env=False)


def test_stages_on_one_device_load_in_turn_and_a_dead_engine_ends_the_cell(tmp_path):
    """The head runs both stages, and the worker a late replica of the talker."""
    spec = loader.parse(servers.manifest("qwen3_tts")).spec
    (entry,) = spec.placement.accelerators
    (both,) = resolve(spec).groups(entry)
    talker = both._replace(stage_ids=(0,), unit=wiring.UnitSettings(stages=both.unit.stages[:1]))
    hosts = fake_cells.hosts(2)
    members = plan.members(resolve(spec), "cell", hosts[0], [(entry, both), (entry, talker)])
    # On a CPU the plan gives no stage a device, and so no turn.
    sharing = [stage.model_copy(update={"devices": [0]}) for stage in members[0].stages]
    members[0] = members[0].model_copy(update={"stages": sharing})
    with contextlib.ExitStack() as stack:
        head, worker = (
            stack.enter_context(fake_cells.pod(tmp_path / host, spec, member, host, **ENV))
            for member, host in zip(members, hosts, strict=True)
        )
        for each in (head, worker):
            each.expect("omnistage: Ready", START_SECONDS)
        steps = re.findall(r"omnistage: (Load\w+ \w+)", head.output)
        assert steps == ["Loading qwen3_tts", "Loaded qwen3_tts", "Loading code2wav", "Loaded code2wav"]
        assert "omnistage: vLLM-Omni 0.30.0 on vLLM 0.30.0" in worker.output
        assert [get(host, "/health").status_code for host in hosts] == [200, 200]
        assert len(speak(f"http://{hosts[0]}:{API_PORT}/v1", fake_cells.admin(head.folder))) == SPEECH_BYTES
        assert "vllm_omni:e2e_request_latency_s" in get(hosts[0], "/metrics").text

        (engine,) = (each for each in worker.family() if "StageEngineCoreProc" in " ".join(each.cmdline()))
        engine.kill()
        assert (head.finish(), worker.finish()) == (wiring.EXIT_CELL_BROKEN, 137)
    cause = "qwen3_tts: StageEngineCoreProc_stage0_replica1 was killed by SIGKILL."
    assert (worker.folder / "termination-log").read_text().startswith(cause + wiring.LOG_MARK)
    assert (head.folder / "termination-log").read_text().endswith(f"at {hosts[1]}) failed: {cause}")


def alone(folder, **changes):
    spec = loader.parse(servers.manifest("qwen3_tts")).spec
    (entry,) = spec.placement.accelerators
    (host,) = fake_cells.hosts(1)
    (member,) = plan.members(
        resolve(spec), "cell", host, [(entry, group) for group in resolve(spec).groups(entry)]
    )
    return host, fake_cells.pod(folder, spec, member.model_copy(update=changes), host, **ENV)


def test_sigterm_lets_an_open_request_finish(tmp_path):
    host, pod = alone(tmp_path)
    body = json.dumps({"model": "tts", "voice": "tiny", "input": "Hello.", "response_format": "pcm"}).encode()

    def slowly():
        yield body[:10]
        pod.process.terminate()
        pod.expect("Finishing the open requests")
        time.sleep(draining.NOTICE_SECONDS + 1)
        assert get(host, "/health").json() == {"status": "stopping"}
        yield body[10:]

    with pod:
        pod.expect("omnistage: Ready", START_SECONDS)
        answer = httpx.post(
            f"http://{host}:{API_PORT}/v1/audio/speech",
            content=slowly(),
            headers={"Content-Type": "application/json"} | fake_cells.admin(pod.folder),
            timeout=60,
            trust_env=False,
        )
        assert len(answer.content) == SPEECH_BYTES
        assert pod.finish() == 0


def test_stages_that_differ_from_the_plan_are_found_before_any_loads(tmp_path):
    _, pod = alone(tmp_path, layout=[("qwen3_tts", "llm_ar"), ("code2wav", "diffusion")])
    with pod:
        pod.expect("the stages qwen3_tts .llm_ar., code2wav .llm_generation., but", START_SECONDS)
        assert pod.finish() == wiring.EXIT_WRONG_IMAGE
    assert "StageEngineCoreProc" not in pod.output


def run(folder, document):
    (folder / "manifest.json").write_text(json.dumps(document))
    return commands.run(folder, "manifest.json", HOME=str(folder), **ENV)


def test_run_speaks_through_the_gateway_and_leaves_nothing_after_ctrl_c(tmp_path):
    document = servers.manifest("qwen3_tts")
    document["spec"]["gateway"] = {"modelAliases": ["tts-1"]}
    with run(tmp_path, document) as command:
        url = command.url(START_SECONDS)
        assert len(speak(url)) == SPEECH_BYTES
        assert len(speak(url, model="tts-1", voice="Alloy")) == SPEECH_BYTES
        with pytest.raises(openai.NotFoundError, match="modelAliases"):
            speak(url, model="tts-2")
        os.killpg(command.process.pid, signal.SIGINT)
        assert command.finish() == 0
    assert "Traceback" not in command.output


def test_an_engine_that_dies_in_warm_up_is_quoted(tmp_path):
    document = servers.manifest("qwen3_tts")
    document["spec"]["deploy"]["stages"][0]["kv_cache_memory_bytes"] = 1 << 17
    with run(tmp_path, document) as command:
        command.expect(r"\nqwen3_tts, code2wav: ValueError: .*(KV cache|cache blocks)", START_SECONDS)
        assert command.finish() == 1
