import pytest

from omnistage_runtime.vllm_omni.launcher import api_health, draining, heartbeat, warmup
from tests.omni import stand_ins
from tests.runtime.support import until


@pytest.fixture
async def cell(tmp_path, monkeypatch):
    """Real launchers over the double of upstream."""
    monkeypatch.setattr(api_health, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(draining, "NOTICE_SECONDS", 0.05)
    monkeypatch.setattr(heartbeat, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(warmup, "SETTLE_SECONDS", 0.3)
    for name in ("VLLM_HOST_IP", "SPEAKER_SAMPLES_DIR"):
        monkeypatch.delenv(name, raising=False)
    cell = stand_ins.Cell(tmp_path)
    yield cell
    await cell.kill()
    await until(lambda: not cell.survivors())
