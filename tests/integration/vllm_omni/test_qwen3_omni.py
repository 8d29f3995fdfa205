"""Tiny Qwen3-Omni on the real engine. With a member for each stage, it answers as one plain server does."""

import base64
import io
import re
import wave

import numpy as np
import pytest

from tests.support.vllm_omni import servers
from tests.support.vllm_omni.qwen3_omni_requests import Answer, ask, picture, words

pytestmark = [pytest.mark.upstream, pytest.mark.processes, pytest.mark.slow]


def tone(hertz):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes((np.sin(np.arange(16000) * 2 * np.pi * hertz / 16000) * 8000).astype(np.int16))
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}


def converse(document, layout, folder):
    """The order matters: the talker's code predictor ignores a request's seed, and uses its process's."""
    with servers.cell(document, layout=layout, folder=folder / layout) as cell:
        answers = [
            ask(cell, words("Hello there."), modalities=["text"]),
            ask(cell, words("Hello there.")),
            ask(cell, picture("red"), words("What is this?")),
            ask(cell, tone(440), words("What is this?")),
        ]
        return answers, cell.logs()


# With a full payload, upstream also decodes the last row of the talker's prompt, which makes one frame more.
@pytest.mark.parametrize(
    ("async_chunk", "frames"), [(True, [4, 10, 10]), (False, [25])], ids=["chunks", "full payloads"]
)
def test_three_members_answer_as_one_server_does(async_chunk, frames, tmp_path):
    document = servers.manifest("qwen3_omni")
    document["spec"]["deploy"]["async_chunk"] = async_chunk

    plain, [log] = converse(document, "SinglePod", tmp_path)
    written, *spoken = plain
    assert written == Answer(spoken[0].text, [])
    assert len({answer.text for answer in spoken}) == len(spoken)
    assert len({tuple(answer.sounds) for answer in spoken}) == len(spoken)
    for answer in spoken:
        assert (len(answer.text), answer.frames) == (12, frames)
        assert answer.samples.std() > 1000
    assert "OmnistageConnector" not in log
    assert re.search("code2wav finished in .* request_id=warm-up", log)

    split, [thinker, talker, _] = converse(document, "PerStage", tmp_path)
    assert split == plain
    assert "OmnistageConnector: stage 0 sends from" in thinker
    assert "OmnistageConnector: stage 1 sends from" in talker
