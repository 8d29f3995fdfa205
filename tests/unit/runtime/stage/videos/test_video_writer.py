"""Closing a video under the thread that encodes it would crash the stage."""

import asyncio
import threading

import pytest

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.media import encode
from omnistage_runtime.stage.videos.video_writer import VideoWriter
from tests.doubles import pictures
from tests.support.runtime.waits import TIMEOUT_SECONDS


async def test_a_writer_waits_for_its_thread_however_often_it_is_cancelled(tmp_path, monkeypatch):
    release, recording = threading.Event(), VideoWriter(tmp_path / "video")
    monkeypatch.setattr(encode.Mp4Writer, "add_frames", lambda *_: release.wait(TIMEOUT_SECONDS))
    chunk = Chunk(tensors={"frames": pictures.picture(0)[None]}, meta={"fps": 8})
    adding = asyncio.create_task(recording.add(chunk))
    for _ in range(4):
        await asyncio.sleep(0.01)
        adding.cancel()
    waited = not adding.done()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await adding
    assert waited
    recording.discard()
