"""The environment in which a launcher starts a stage."""

import pytest

from omnistage_api import wiring
from omnistage_runtime.launcher import stage_process


def test_a_stage_s_devices_are_positions_among_the_launcher_s(monkeypatch):
    def visible(*positions):
        settings = wiring.StageSettings(stage_id=0, platform="cuda", visible_devices=positions)
        return stage_process.environment(settings)["CUDA_VISIBLE_DEVICES"]

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert visible(0, 2) == "0,2"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert visible(0, 2) == "4,7"
    with pytest.raises(
        stage_process.StageExitError, match="Device 3 is wanted, but CUDA_VISIBLE_DEVICES lists only 3"
    ):
        visible(3)


def test_devices_that_are_named_by_uuid_are_narrowed_too(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-8f2c,MIG-41aa")
    settings = wiring.StageSettings(stage_id=0, platform="cuda", visible_devices=[1])
    assert stage_process.environment(settings)["CUDA_VISIBLE_DEVICES"] == "MIG-41aa"
