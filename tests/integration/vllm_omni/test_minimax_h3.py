"""Tiny MiniMax-H3 on real vLLM-Omni, from the hub to the client."""

import asyncio
import base64
import contextlib
import io
import json
import wave
from pathlib import Path

import av
import numpy as np
import openai
import pytest
from yarl import URL

from omnistage_api.contract.cell_member import CONNECTOR
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from tests.doubles import hub
from tests.support.runtime import fake_heads
from tests.support.vllm_omni import servers
from tests.support.vllm_omni.minimax_requests import EXTRA, FRAMES, VIDEO, picture

pytestmark = [
    pytest.mark.upstream,
    pytest.mark.processes,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:The Sora API:DeprecationWarning"),
]

MODEL = "MiniMaxAI/MiniMax-H3"
# The real repository holds these too. With the first in its cache, upstream's DiT stage cannot start.
UNWANTED = (
    "modular_model_index.json",
    "transformer/model.safetensors",
    "Ref2VA/transformer/model.safetensors",
)
PATIENCE = 300


def soundtrack():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 32000, 0, "NONE", ""))
        sound.writeframes((np.sin(np.arange(32000) / 9) * 9000).astype("<i2").tobytes())
    url = f"data:audio/wav;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {
        "audio_reference": json.dumps({"audio_url": url}),
        "extra_params": '{"audio_mode": "lock_source"}',
    }


REQUESTS = {
    "text": {},
    "other text": {"prompt": "An owl"},
    "text of two prefill steps": {"prompt": "A fox runs. " * 6},
    "first frame": {"input_reference": picture("red")},
    "other first frame": {"input_reference": picture("blue")},
    "soundtrack": {"extra_body": EXTRA | soundtrack()},
}


def repository(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    wanted = {str(file.relative_to(folder)): file.read_bytes() for file in files}
    return wanted | dict.fromkeys(UNWANTED, b"{}")


@contextlib.asynccontextmanager
async def gateway(cell):
    """The video routes of a new gateway in front of the cell."""
    running = fake_heads.ProxyGateway().set_heads(
        HeadEndpoint("cell", URL(cell.url).host, URL(cell.url).port)
    )
    try:
        yield running.client.videos
    finally:
        await running.close()


async def film(maker, fetcher):
    """Makes all the requests before it asks for any, so that payloads wait for the DiT."""
    jobs = {name: await maker.create(**VIDEO | more) for name, more in REQUESTS.items()}
    films = {}
    for name, job in jobs.items():
        async with asyncio.timeout(PATIENCE):
            assert (await fetcher.poll(job.id, poll_interval_ms=500)).status == "completed"
        films[name] = (await fetcher.download_content(job.id)).content
    return films


def decode(film):
    with av.open(io.BytesIO(film)) as file:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    with av.open(io.BytesIO(film)) as file:
        return frames, np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])


def check_each_input_changes_picture_and_sound(films):
    frames, sounds = zip(*map(decode, films.values()), strict=True)
    assert {each.shape for each in frames} == {(FRAMES, 64, 64, 3)}
    ((channels, samples),) = {each.shape for each in sounds}
    assert (channels, samples / 32000) == (2, pytest.approx(FRAMES / 24, abs=0.05))
    for track in (frames, sounds):
        assert len({each.tobytes() for each in track}) == len(REQUESTS)


async def check_listing_and_deleting(maker, other):
    jobs = [job async for job in other.list(limit=2, order="asc")]
    assert [job.prompt for job in jobs] == [(VIDEO | more)["prompt"] for more in REQUESTS.values()]
    for job in jobs:
        assert (await other.delete(job.id)).deleted
        with pytest.raises(openai.NotFoundError):
            await maker.download_content(job.id)
    assert (await maker.list()).data == []


async def check_a_failed_job_says_why(maker, other):
    job = await maker.create(**VIDEO | {"extra_body": {}})
    with pytest.raises(openai.BadRequestError, match="requires an explicit aspect_ratio"):
        await other.poll(job.id, poll_interval_ms=500)


async def test_two_members_make_the_videos_that_one_server_makes_offline(tmp_path, monkeypatch):
    document = servers.manifest("minimax_h3")
    files = repository(document["spec"]["model"])
    document["spec"]["model"] = MODEL
    monkeypatch.setenv("HF_HUB_CACHE", str(cache := tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    with hub.serving(MODEL, files) as endpoint:
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        with servers.cell(document, layout="PerStage", folder=tmp_path / "split") as cell:
            async with gateway(cell) as maker, gateway(cell) as other:
                films = await film(maker, other)
                await check_listing_and_deleting(maker, other)
                await check_a_failed_job_says_why(maker, other)
            assert f"{CONNECTOR}: stage 0 sends from" in cell.logs()[0]
            assert "was not delivered" not in cell.logs()[1]
    check_each_input_changes_picture_and_sound(films)
    (snapshot,) = cache.glob("models--*/snapshots/*")
    assert [path for path in UNWANTED if (snapshot / path).exists()] == []

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with servers.cell(document, layout="SinglePod", folder=tmp_path / "whole") as cell:
        async with gateway(cell) as videos:
            assert await film(videos, videos) == films
