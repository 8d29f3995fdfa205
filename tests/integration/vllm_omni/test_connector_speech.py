"""Tiny Qwen3-TTS, split over each network connector, says exactly what one plain server says."""

import functools
import re

import pytest

from hack import paths
from tests.support.vllm_omni import inside, servers

pytestmark = [pytest.mark.upstream, pytest.mark.processes, pytest.mark.slow]

SEEDS = (1, 2)


def stream(cell, seed, **options):
    return cell.client.audio.speech.with_streaming_response.create(
        model=cell.model,
        input="Hello there.",
        voice="tiny",
        response_format="pcm",
        stream_format="audio",
        extra_body={"seed": seed, "stream": True} | options,
    )


def speak(cell):
    """After a stream that its listener has left."""
    with stream(cell, 0, max_new_tokens=2000) as left:
        next(left.iter_bytes())
    sounds = []
    for seed in SEEDS:
        with stream(cell, seed) as response:
            sounds.append(response.read())
    return sounds


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    document, folder = servers.manifest("qwen3_tts"), tmp_path_factory.mktemp("plain")
    with servers.cell(document, layout="SinglePod", folder=folder) as cell:
        sounds = speak(cell)
    assert len(set(sounds)) == len(SEEDS)
    return sounds


@pytest.mark.parametrize(
    ("connector", "extra"),
    [("NixlConnector", {}), ("MooncakeTransferEngineConnector", {"memory_pool_size": 16 << 20})],
    ids=["NIXL", "Mooncake"],
)
def test_over_a_connector_that_the_user_chose(plain, connector, extra, tmp_path, monkeypatch):
    monkeypatch.setattr(servers, "environment", functools.partial(inside.environment, paths.CONNECTORS))
    document = servers.manifest("qwen3_tts")
    edge = document["spec"]["deploy"]["connectors"]["chunks"]
    edge.update(name=connector, extra=edge["extra"] | extra)
    with servers.cell(document, layout="PerStage", folder=tmp_path) as cell:
        assert speak(cell) == plain
        for log in cell.logs():
            assert set(re.findall(r"Created connector: (\w+)", log)) == {connector}
            assert "invalid metadata" not in log


def test_from_two_replicas_over_omnistages_connector(plain, tmp_path):
    document = servers.manifest("qwen3_tts")
    document["spec"]["deploy"]["stages"][0]["num_replicas"] = 2

    def ports():
        return {int(port) for log in cell.logs() for port in re.findall(r"sends from \S+:(\d+)", log)}

    with servers.cell(document, layout="PerStage", folder=tmp_path) as cell:
        for _ in range(20):  # The head picks a replica for each request.
            assert speak(cell) == plain
            if len(ports()) > 1:
                break
        assert ports() == {10000, 11024}
