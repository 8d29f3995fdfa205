"""The request that a cell serves before it turns ready. Only upstream is a double."""

import pytest

from omnistage_api import wiring
from omnistage_runtime.vllm_omni.launcher import stalls, warmup
from tests.support.runtime.waits import until
from tests.support.vllm_omni.fake_cells import timeouts

pytestmark = pytest.mark.processes


def was_ready(cell):
    return any(pod.cell.was_ready for pod in cell.pods.values())


async def test_no_member_is_ready_until_a_request_has_passed_every_stage(cell):
    (cell.folder / "stuck-1").touch()
    cell.plan().start()
    await until(lambda: b"code2wav began request_id=warm-up" in cell.logs.get(1, b""))
    assert await cell.health() == [503, 503]
    (cell.folder / "stuck-1").unlink()
    await cell.ready()
    assert await cell.health() == [200, 200]

    await until(lambda: all(b"finished" in log for log in cell.logs.values()))
    engines = [engine for member in cell.pods[0].cell.members.values() for _, engine in member.engines]
    assert [engine.service_seconds for engine in engines] == [None, None]
    assert (await cell.load_when(bool)).admitted == 0


@pytest.mark.parametrize(
    ("layout", "statuses"), [("SinglePod", [1]), ("PerStage", [wiring.EXIT_CELL_BROKEN, 1])]
)
async def test_a_cell_that_dies_on_its_first_request_never_turns_ready(cell, layout, statuses):
    (cell.folder / "fatal-1").touch()
    cell.plan(layout=layout).start()
    exits = await cell.exits()
    assert [error.status for error in exits] == statuses
    assert "RuntimeError: no kernel image" in str(exits[-1])
    assert not was_ready(cell)


async def test_a_warm_up_that_hangs_ends_the_cell(cell, monkeypatch):
    monkeypatch.setattr(stalls, "NO_INPUT_MARGIN_SECONDS", 0)
    (cell.folder / "blocked").touch()
    cell.plan().start(timeouts=timeouts(stall=1.5))
    assert [each.status for each in await cell.exits()] == [wiring.EXIT_CELL_BROKEN, wiring.EXIT_STALLED]
    assert not was_ready(cell)


async def test_a_server_error_fails_the_start(cell):
    (cell.folder / "status").write_text("500")
    cell.plan(layout="SinglePod").start()
    (error,) = await cell.exits()
    assert "The warm-up request got 500" in str(error)
    assert not was_ready(cell)


@pytest.mark.parametrize(("status", "stage_type"), [(400, "llm"), (500, "diffusion")])
async def test_a_model_that_needs_other_input_still_turns_ready(cell, status, stage_type):
    (cell.folder / "status").write_text(str(status))
    cell.env["DOUBLE_STAGE_TYPE"] = stage_type
    cell.plan(layout="SinglePod").start()
    await cell.ready()
    await cell.wait_for_report(0, f'The warm-up request got {status}: {{"error":"It needs ref_audio."}}')


async def test_the_warm_up_can_be_switched_off(cell):
    (cell.folder / "fatal-1").touch()
    cell.env[warmup.SWITCH_VARIABLE] = "0"
    cell.plan(layout="SinglePod").start()
    await cell.ready()
    assert await cell.health() == [200]


@pytest.mark.parametrize(
    ("modalities", "path"),
    [
        (["audio"], "/v1/audio/speech"),
        (["text", "audio"], "/v1/chat/completions"),
        (["text", "image"], "/v1/images/generations"),
        (["video"], "/v1/videos/sync"),
        (["action"], None),
    ],
)
def test_the_request_is_of_the_kind_that_reaches_the_last_stage(modalities, path):
    request = warmup.request_for(modalities, voice=None)
    assert (request and request.path) == path
