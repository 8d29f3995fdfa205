"""How the launchers of a cell start it, and end it together."""

import asyncio
import json
import os
import signal

import pytest

from omnistage_api import wiring
from omnistage_api.contract.cell_member import VOICES_DIR
from omnistage_runtime.vllm_omni.launcher import admin_routes, api_health, heartbeat, startup, weights
from tests.support.runtime.waits import until

pytestmark = pytest.mark.processes

BROKEN, EARLY = wiring.EXIT_CELL_BROKEN, wiring.EXIT_STOPPED_EARLY


def statuses(exits):
    return [each.status for each in exits]


async def test_a_cell_is_healthy_only_whole_and_ends_whole_and_forms_again(cell, tmp_path):
    cell.plan(pipeline="qwen3_omni_moe", stages=[{"stage_id": 2, "env": {"VLLM_PLUGINS": "ascend"}}])
    (tmp_path / "hold-2").touch()
    cell.start(keeps_voices=True)
    await until(lambda: cell.events("loaded", 1) and cell.events("loading", 2))
    assert await cell.health() == [503, 503, 503]
    assert (await cell.get(2, "/live"))[0] == 200
    (tmp_path / "hold-2").unlink()
    await cell.ready()
    assert await cell.health() == [200, 200, 200]
    assert "vllm_omni:num_requests_running 0\n" in (await cell.get(0, "/metrics"))[1]
    assert "omnistage_cell_ready 1.0\n" in (await cell.get(1, "/metrics"))[1]

    head, worker = (cell.events("started", stage)[0]["env"] for stage in (0, 2))
    assert (head["SPEAKER_SAMPLES_DIR"], worker.get("SPEAKER_SAMPLES_DIR")) == (VOICES_DIR, None)
    assert (head.get("VLLM_PLUGINS"), worker["VLLM_PLUGINS"]) == (None, "ascend,omnistage")
    assert (worker["VLLM_HOST_IP"], worker["OMNISTAGE_HOST"]) == ("127.0.0.1", cell.host(2))

    os.kill(cell.events("loaded", 1)[0]["pid"], signal.SIGKILL)
    head, faulty, bystander = await cell.exits()
    cause = "talker: StageEngineCoreProc_stage1_replica0 was killed by SIGKILL."
    assert (faulty.status, str(faulty)) == (137, cause)
    for other in (head, bystander):
        assert other.status == BROKEN
        assert str(other) == f"The cell ended because member 1 (talker, at {cell.host(1)}) failed: {cause}"
    await until(lambda: not cell.survivors())

    cell.start(2, 1)
    await cell.wait_for_report(1, "No head at")
    cell.start(0)
    await cell.ready()
    os.kill(cell.events("started", 0)[-1]["pid"], signal.SIGKILL)
    exits = await cell.exits()
    assert statuses(exits) == [137, BROKEN, BROKEN]
    assert "because the head (thinker, at" in str(exits[2])


async def test_stages_of_a_pod_take_turns_on_a_device_and_copies_of_the_head_s_come_last(cell, tmp_path):
    cell.plan(layout="ByDevice", stages=[{"stage_id": n, "num_replicas": 2} for n in (0, 1)])
    (tmp_path / "hold-0").touch()
    cell.start()
    await until(lambda: "1:loaded 1" in cell.steps())
    assert sorted(cell.steps()) == ["0:loading 0", "1:loaded 1", "1:loading 1"]
    assert len(cell.events("started")) == 2
    (tmp_path / "hold-0").unlink()
    await cell.ready()
    assert cell.steps()[3:] == ["0:loaded 0", "0:loading 1", "0:loaded 1", "1:loading 0", "1:loaded 0"]


async def test_pods_take_turns_on_a_claim(cell, tmp_path):
    cell.plan(layout="SharedClaim", stages=[{"stage_id": n, "num_replicas": 2} for n in (0, 1)])
    (tmp_path / "hold-0").touch()
    cell.start()
    await until(lambda: "3:loaded 1" in cell.steps())
    await cell.wait_for_report(1, "Waiting for the head (qwen3_tts")
    assert sorted(cell.steps()) == ["0:loading 0", "3:loaded 1", "3:loading 1"]
    (tmp_path / "hold-0").unlink()
    await cell.ready()
    assert cell.steps()[3:] == ["0:loaded 0", "1:loading 1", "1:loaded 1", "2:loading 0", "2:loaded 0"]


async def test_workers_wait_for_a_head_that_loads_a_diffusion_stage(cell, tmp_path):
    head, worker = cell.plan().members
    layout = [("qwen3_tts", "diffusion"), head.layout[1]]
    stages = [head.stages[0].model_copy(update={"execution_type": "diffusion"})]
    cell.members = [head.model_copy(update={"stages": stages, "layout": layout}), worker]
    cell.members[1] = worker.model_copy(update={"layout": layout})
    cell.env["DOUBLE_PIPELINES"] = json.dumps({"qwen3_tts": layout})
    (tmp_path / "hold-0").touch()
    cell.start()
    await until(cell.steps)
    await asyncio.sleep(0.3)
    assert cell.reports[1][-1] == "Waiting for the head to accept workers"
    (tmp_path / "hold-0").unlink()
    await cell.ready()


async def test_members_come_and_go_until_the_cell_has_formed_and_other_cells_never_join(cell, tmp_path):
    cell.plan(pipeline="qwen3_omni_moe")
    cell.start(0, 1)
    await cell.wait_for_report(0, "Joined by member 1")
    await cell.kill(0)
    cell.start(0)
    await asyncio.sleep(0)
    await cell.wait_for_report(0, "Joined by member 1")
    await cell.wait_for_report(1, "the other members")
    cell.pods[1].stop()
    (stopped,) = await cell.exits(1)
    assert stopped.status == EARLY
    assert "Its last step: Waiting for the other members" in str(stopped)

    (tmp_path / "other").write_text("another token")
    cell.start(1, token_file=tmp_path / "other")
    own, cell.members[2] = cell.members[2], cell.members[2].model_copy(update={"cell": "other"})
    cell.start(2)
    for index in (1, 2):
        await cell.wait_for_report(index, "the peer belongs to another")
    await cell.kill(1, 2)
    cell.members[2] = own
    cell.start(1, 2)
    await cell.ready()


async def test_a_death_in_warm_up_is_explained_by_the_engine_s_own_error(cell, tmp_path):
    (tmp_path / "fail-1").write_text("No available memory for the cache blocks.")
    cell.plan().start()
    head, worker = await cell.exits()
    assert statuses([head, worker]) == [BROKEN, 1]
    assert str(worker).startswith("code2wav: ValueError: No available memory for the cache blocks. (StageEng")
    assert "Traceback (most recent call last):" in worker.last_lines
    assert str(worker) in str(head)


async def test_the_cause_is_found_if_the_head_logs_it_after_stopping_its_engines(cell, tmp_path):
    (tmp_path / "fail-api").touch()
    cell.plan(layout="SinglePod").start()
    (error,) = await cell.exits()
    assert str(error).startswith("qwen3_tts, code2wav: OSError: the chat template is unreadable")


@pytest.mark.parametrize(("fault", "words"), [("sick", "/health returns 503"), ("hang", "has not responded")])
async def test_a_head_that_stays_up_but_cannot_serve_ends_the_cell(cell, tmp_path, monkeypatch, fault, words):
    monkeypatch.setattr(api_health, "UNREADY_AFTER_SECONDS", 0.3)
    cell.plan().start()
    await cell.ready()
    monkeypatch.setattr(api_health, "FAILED_AFTER_SECONDS", 0.5 if fault == "hang" else 600)
    (tmp_path / fault).touch()
    exits = await cell.exits()
    assert statuses(exits) == [1, BROKEN]
    assert all(words in str(each) for each in exits)


async def test_a_head_that_is_too_busy_to_give_its_metrics_stays_ready(cell, tmp_path, monkeypatch):
    monkeypatch.setattr(admin_routes, "METRICS_TIMEOUT_SECONDS", 0.1)
    cell.plan().start()
    await cell.ready()
    (tmp_path / "hang").touch()
    await until((tmp_path / "working").exists)
    assert [(await cell.get(0, "/metrics"))[0] for _ in range(3)] == [502] * 3
    assert await cell.health() == [200, 200]


async def test_a_member_that_is_stopped_while_the_cell_loads_says_where_it_was(cell, tmp_path):
    (tmp_path / "hold-1").touch()
    cell.plan().start()
    await until(lambda: cell.events("loading", 1))
    cell.pods[1].stop()
    head, worker = await cell.exits()
    assert statuses([head, worker]) == [BROKEN, EARLY]
    assert str(worker) == "It was stopped before its cell was ready. Its last step: Loading code2wav."


async def test_a_member_that_is_stopped_in_a_download_says_how_far_it_got(cell, monkeypatch):
    async def download(member, env):
        env.report("downloading org/big: 40 of 160 MB")
        await asyncio.Future()

    monkeypatch.setattr(weights, "find", download)
    cell.plan().start(1)
    await cell.wait_for_report(1, "downloading")
    cell.pods[1].stop()
    (error,) = await cell.exits()
    assert str(error).endswith("Its last step: downloading org/big: 40 of 160 MB.")


async def test_a_checkout_in_the_working_directory_is_not_taken_for_upstream(cell, tmp_path, monkeypatch):
    (checkout := tmp_path / "work/vllm_omni").mkdir(parents=True)
    (checkout / "__init__.py").write_text("raise ImportError('not built')")
    monkeypatch.chdir(checkout.parent)
    cell.plan(layout="SinglePod").start()
    await cell.ready()
    assert await cell.health() == [200]


async def test_a_member_that_stalls_while_the_cell_loads_is_waited_for(cell, tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0.05)
    (tmp_path / "hold-1").touch()
    cell.plan().start()
    await until(lambda: cell.events("loading", 1))
    with monkeypatch.context() as stall:
        stall.setattr(heartbeat, "TIMEOUT_SECONDS", 0.1)
        await asyncio.sleep(0.2)
        stall.setattr(cell.pods[1]._heartbeat, "_heartbeat_line", lambda: b"")
        await asyncio.sleep(0.4)
    (tmp_path / "hold-1").unlink()
    await cell.ready()
    assert await cell.health() == [200, 200]


async def test_a_member_that_sends_no_heartbeat_ends_the_cell(cell, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(heartbeat, "TIMEOUT_SECONDS", 1)
    cell.plan().start()
    await cell.ready()
    await asyncio.sleep(1.2)
    assert await cell.health() == [200, 200]
    monkeypatch.setattr(cell.pods[1]._heartbeat, "_heartbeat_line", lambda: b"")
    head, worker = await cell.exits()
    assert statuses([head, worker]) == [BROKEN, BROKEN]
    assert (
        str(head)
        == f"The cell ended because member 1 (code2wav, at {cell.host(1)}) sent no heartbeat for 1 s."
    )


@pytest.mark.parametrize(
    ("stages", "words"),
    [
        (
            [["talker", "llm_ar"]],
            "stages talker (llm_ar), but the plan has qwen3_tts (llm_ar), code2wav (llm_",
        ),
        (None, "has no pipeline qwen3_tts. Use vLLM-Omni 0.30.0, or correct spec.pipeline."),
    ],
    ids=["other stages", "unknown"],
)
async def test_an_image_whose_pipeline_differs_from_the_plan_is_wrong(cell, stages, words):
    cell.env["DOUBLE_PIPELINES"] = json.dumps({"qwen3_tts": stages})
    cell.plan().start(0)
    (error,) = await cell.exits()
    assert error.status == wiring.EXIT_WRONG_IMAGE
    assert words in str(error)


async def test_an_upstream_that_ignores_the_plugin_is_not_waited_for(cell, tmp_path, monkeypatch):
    monkeypatch.setattr(startup, "PLUGIN_TIMEOUT_SECONDS", 0.1)
    (tmp_path / "no-plugin").touch()
    cell.plan().start(0)
    (error,) = await cell.exits()
    assert error.status == wiring.EXIT_WRONG_IMAGE
    assert str(error) == "qwen3_tts: vLLM did not load Omnistage's plugin."
