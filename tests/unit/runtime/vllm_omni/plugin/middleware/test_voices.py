"""States of the shared voices folder that a run against real heads cannot bring about at will."""

import os
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from omnistage_runtime.vllm_omni.plugin.middleware import voices


def voice(name, created_at):
    header = {"name": name, "voice_name_lower": name.lower(), "created_at": str(created_at)}
    return safetensors.numpy.save({"audio": np.zeros(99)}, header)


@pytest.fixture
def head(tmp_path, monkeypatch):
    """Makes the parts of upstream's speech handler that the middleware uses."""
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path))

    def head(**more):
        speech = SimpleNamespace(
            uploaded_speakers_dir=tmp_path,
            uploaded_speakers={},
            _last_upload_ts=0,
            _ref_audio_data_url_cache={},
            _speaker_cache=SimpleNamespace(clear=lambda name: None),
            _speaker_metadata_from_header=lambda header, path: header | {"file_path": path},
            _drop_shadowing_uploads=lambda: None,
            **more,
        )
        app = SimpleNamespace(state=SimpleNamespace(openai_serving_speech=speech))

        async def known():
            await middleware({"type": "http", "path": "/v1/audio/speech", "app": app}, None, None)
            return {name: each["created_at"] for name, each in speech.uploaded_speakers.items()}

        async def serve(*_):
            pass

        middleware, speech.known = voices.SharedVoices(serve), known
        return speech

    return head


async def test_a_file_that_is_half_written_is_read_once_it_is_whole(head, tmp_path):
    speech, file = head(), tmp_path / "ada.safetensors"
    file.write_bytes(voice("Ada", 5)[:-10])
    assert await speech.known() == {}
    file.write_bytes(voice("Ada", 5))
    assert await speech.known() == {"ada": 5}


async def test_what_a_head_left_as_it_died_in_a_replacement_is_cleared_before_the_next_change(head, tmp_path):
    (tmp_path / "z.safetensors").write_bytes(voice("Ada", 5))
    (tmp_path / "a.safetensors").write_bytes(voice("Ada", 6))
    speech = head()
    assert await speech.known() == {"ada": 6}
    async with speech._upload_lock:
        (tmp_path / "a.safetensors").unlink()
    assert await speech.known() == {}


async def test_a_head_that_never_saw_a_deleted_voice_does_not_use_its_time_again(head, tmp_path):
    first, second = head(), head()
    assert await first.known() == await second.known() == {}
    async with first._upload_lock:
        (tmp_path / "ada.safetensors").write_bytes(voice("Ada", 5))
    (tmp_path / "ada.safetensors").unlink()
    async with second._upload_lock:
        assert second._last_upload_ts == 5


async def test_speech_goes_on_when_the_volume_fails(head, tmp_path, caplog):
    (tmp_path / "ada.safetensors").write_bytes(voice("Ada", 5))
    await (speech := head()).known()
    shutil.rmtree(tmp_path)
    assert await speech.known() == {"ada": 5}
    assert "Cannot list the voices" in caplog.text


async def test_speech_goes_on_when_the_volume_hangs(head, tmp_path, monkeypatch, caplog):
    (tmp_path / "ada.safetensors").write_bytes(voice("Ada", 5))
    await (speech := head()).known()
    recovered = threading.Event()
    with monkeypatch.context() as hung:
        hung.setattr(voices, "_LISTING_SECONDS", 0.01)
        hung.setattr(os, "listdir", lambda _: [] if recovered.wait(5) else ["too late.safetensors"])
        assert await speech.known() == await speech.known() == {"ada": 5}
    recovered.set()
    assert "Cannot list the voices" in caplog.text
    (tmp_path / "ada.safetensors").unlink()
    assert await speech.known() == {}


async def test_a_version_that_follows_the_folder_by_itself_is_left_alone(head, tmp_path):
    (tmp_path / "ada.safetensors").write_bytes(voice("Ada", 5))
    assert await head(_refresh_uploaded_speakers=None).known() == {}
