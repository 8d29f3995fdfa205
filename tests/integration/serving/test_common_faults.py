"""Faults that are common in other servers of these models, and that no other test would catch here."""

import pytest

from omnistage_api import wiring
from omnistage_runtime.launcher import stage_process
from tests.integration.serving.test_stage_pods import Pod
from tests.support.runtime.fake_pipelines import manifest


async def test_a_streamed_wav_says_that_both_of_its_sizes_are_unknown(pipeline):
    """Some players stop at the stated size, so a header that said 0 would play nothing."""
    speak = pipeline.client.audio.speech.create
    wav = (await speak(model="doubles", voice="alloy", input="one two", response_format="wav")).content
    data = wav.index(b"data")
    assert (wav[:4], wav[4:8], wav[data + 4 : data + 8]) == (b"RIFF", b"\xff" * 4, b"\xff" * 4)


def test_devices_that_are_named_by_uuid_are_narrowed_too(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-8f2c,MIG-41aa")
    settings = wiring.StageSettings(stage_id=0, platform="cuda", visible_devices=[1])
    assert stage_process.environment(settings)["CUDA_VISIBLE_DEVICES"] == "MIG-41aa"


@pytest.mark.processes
def test_a_pod_s_stages_load_one_after_another(tmp_path):
    """Each measures its device's free memory as it loads."""
    with Pod(tmp_path, manifest(("thinker", "voice"), thinker={"load_seconds": 0.5})).command as command:
        command.expect("voice: loading a double")
        assert command.output.index("thinker: ready") < command.output.index("voice: ")
