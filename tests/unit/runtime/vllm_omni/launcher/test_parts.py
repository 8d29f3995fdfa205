"""The launcher's parts that need no process: versions, causes, the termination log, shared memory."""

import os

import pytest

from omnistage_api import wiring
from omnistage_runtime.process import dev_shm, termination
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.process.output import OutputLog
from omnistage_runtime.vllm_omni import image
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from tests.support.vllm_omni import fake_cells


@pytest.mark.parametrize(("omni", "vllm"), [("0.30.2", "0.30.0+cu129"), ("0.32.0rc1", "0.32.1.dev3")])
def test_supported_versions_pass(tmp_path, monkeypatch, omni, vllm):
    monkeypatch.syspath_prepend(fake_cells.install(tmp_path, omni, vllm))
    assert image.check() == f"vLLM-Omni {omni} on vLLM {vllm}"


@pytest.mark.parametrize(
    ("omni", "vllm", "words"),
    [
        ("0.28.0", "0.28.0", "vLLM-Omni 0.28.0 is not supported. Use vLLM-Omni 0.30 or 0.32"),
        ("0.31.0", "0.31.0", "0.31.0 is not supported"),
        ("0.32.0", "0.30.0", "vLLM-Omni 0.32.0 is installed with vLLM 0.30.0."),
    ],
)
def test_other_versions_are_the_wrong_image(tmp_path, monkeypatch, omni, vllm, words):
    monkeypatch.syspath_prepend(fake_cells.install(tmp_path, omni, vllm))
    with pytest.raises(StageExitError, match=words) as raised:
        image.check()
    assert raised.value.status == wiring.EXIT_WRONG_IMAGE


def test_the_cause_is_the_first_error_of_the_last_burst():
    now = 0
    log = OutputLog(len, clock=lambda: now)
    while now < 22:
        log.write(f"(APIServer pid=1) ERROR 01-01 [a.py:1] ValueError: request {now} was bad\n".encode())
        now += 3
    assert log.root_error == "ValueError: request 21 was bad"
    now = 30
    prefix = b"\x1b[0;36m(Engine pid=2)\x1b[0m ERROR 01-01 [b.py:2] "
    for line in (
        b"WARNING 01-01 [c.py:3] ImportError: an optional kernel is missing",
        prefix + b'    raise RuntimeError(f"KeyError: {key}")',
        prefix + b"    except ValueError: pass",
        prefix + b"torch.OutOfMemoryError: CUDA out of memory.",
        b"RuntimeError: Engine core initialization failed. See root cause above.",
        b"Loading:  1%\rLoading: 50%",
    ):
        log.write(line[:20])
        log.write(line[20:] + b"\n")
    assert log.root_error == "OutOfMemoryError: CUDA out of memory."
    assert log.lines[-1] == "Loading: 50%"
    now = 200
    assert log.root_error == ""


def test_the_termination_log_keeps_the_cause_and_the_last_lines_within_the_kubelet_s_limit(tmp_path):
    (path := tmp_path / "log").touch()
    termination.write(path, "two\nlines", [f"{'é' * 100} {number}" for number in range(40)])
    cause, _, lines = path.read_text().partition(wiring.LOG_MARK)
    assert (cause, lines[-3:]) == ("two lines", " 39")
    assert 3800 < path.stat().st_size <= 4096


@pytest.mark.parametrize(("mode", "cleared"), [(0o3777, True), (0o1777, False)], ids=["emptyDir", "host"])
def test_only_the_engine_s_files_in_the_pod_s_own_shared_memory_are_cleared(tmp_path, mode, cleared):
    leftovers = ["psm_1a2b", "request_0_7", "sem.mp-abc", "shm_request_0_7_lockfile.lock"]
    for name in ["another-program", *leftovers]:
        (tmp_path / name).touch()
    tmp_path.chmod(mode)
    dev_shm.clear(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "another-program",
        *([] if cleared else leftovers),
    ]


def test_another_user_s_shared_memory_is_left(tmp_path, monkeypatch):
    (tmp_path / "psm_1a2b").touch()
    tmp_path.chmod(0o3777)
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    assert dev_shm.clear(tmp_path) == 0


def test_vllm_leaves_loopback_only_for_its_own_kv_connectors(tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_HOST_IP", raising=False)
    plain = fake_cells.Cell(tmp_path).plan().members[1]
    stage = {"stage_id": 1, "kv_transfer_config": {"kv_connector": "MooncakeConnector"}}
    reached = plain.model_copy(update={"deploy": {"stages": [stage]}})
    env = LaunchEnv("127.0.0.9", tmp_path, tmp_path, tmp_path, tmp_path, log=len, report=print)
    assert [env.variables(each)["VLLM_HOST_IP"] for each in (plain, reached)] == ["127.0.0.1", "127.0.0.9"]
