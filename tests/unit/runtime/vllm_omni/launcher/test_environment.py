"""The environment variables of a member's commands."""

from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from tests.support.vllm_omni import fake_cells


def test_vllm_leaves_loopback_only_for_its_own_kv_connectors(tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_HOST_IP", raising=False)
    plain = fake_cells.Cell(tmp_path).plan().members[1]
    stage = {"stage_id": 1, "kv_transfer_config": {"kv_connector": "MooncakeConnector"}}
    reached = plain.model_copy(update={"deploy": {"stages": [stage]}})
    env = LaunchEnv("127.0.0.9", tmp_path, tmp_path, tmp_path, tmp_path, log=len, report=print)
    assert [env.variables(each)["VLLM_HOST_IP"] for each in (plain, reached)] == ["127.0.0.1", "127.0.0.9"]
