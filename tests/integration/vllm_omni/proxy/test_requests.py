"""The gateway in front of real vLLM-Omni servers."""

import asyncio
import base64
import contextlib
import io
import json
import shutil
import wave

import aiohttp
import numpy as np
import openai
import psutil
import pytest
from aiohttp import test_utils, web
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from tests.support.runtime.waits import TIMEOUT_SECONDS
from tests.support.vllm_omni import servers

pytestmark = [pytest.mark.upstream, pytest.mark.processes, pytest.mark.slow]

VOICES = "/v1/audio/voices"
SPEECH = {"model": "tts", "input": "Hello there.", "response_format": "pcm"}
FRAME_BYTES = 3840
SHORT = {"seed": 1, "max_new_tokens": 13}
LONG = {"seed": 1, "max_new_tokens": 2000}


def head(name, cell):
    return HeadEndpoint(name, URL(cell.url).host, URL(cell.url).port)


def cloning_model(folder):
    """Tiny Qwen3-TTS of no declared variant, which speaks with uploaded voices as well as its own."""
    document = servers.manifest("qwen3_tts")
    config = shutil.copytree(document["spec"]["model"], folder) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tts_model_type": None}))
    document["spec"]["model"] = str(folder)
    return document


async def upload(gateway, name, seed):
    embedding = json.dumps(np.random.default_rng(seed).normal(size=64).tolist())
    form = {"name": name, "consent": "yes", "speaker_embedding": embedding}
    status, body = await gateway.json("POST", VOICES, data=form)
    assert status == 200, body
    return body["voice"]


def tone(seconds):
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 24000, 0, "NONE", ""))
        file.writeframes((np.sin(np.arange(int(24000 * seconds)) / 9) * 9000).astype("<i2").tobytes())
    return sound.getvalue()


async def upload_sound(gateway, name, seconds):
    form = aiohttp.FormData({"name": name, "consent": "yes"})
    form.add_field("audio_sample", tone(seconds), filename="a.wav", content_type="audio/wav")
    return (await gateway.json("POST", VOICES, data=form))[0]


async def uploaded(gateway):
    return sorted(voice["name"] for voice in (await gateway.json("GET", VOICES))[1]["uploaded_voices"])


def speaking(gateway, voice, stream_format, extra):
    create = gateway.client.audio.speech.with_streaming_response.create
    return create(**SPEECH, voice=voice, stream_format=stream_format, extra_body=extra)


async def events(lines):
    return [json.loads(line.removeprefix("data: ")) async for line in lines if line.startswith("data: ")]


async def speak(gateway):
    """Random weights never stop, which upstream counts as an error of a cloned voice, after all its sound."""
    async with speaking(gateway, "me", "sse", SHORT) as response:
        *deltas, last = await events(response.iter_lines())
    assert "token budget" in last["error"]["message"]
    return b"".join(base64.b64decode(delta["audio"]) for delta in deltas)


@contextlib.asynccontextmanager
async def session(gateway, voice):
    async with gateway.http.ws_connect("/v1/audio/speech/stream") as socket:
        config = {"type": "session.config", "voice": voice, "response_format": "pcm", "stream_audio": True}
        await socket.send_json(config | SHORT)
        yield socket


async def say(socket):
    """The kinds of message that answer one sentence, and its sound."""
    await socket.send_json({"type": "input.text", "text": SPEECH["input"]})
    await socket.send_json({"type": "input.done"})
    kinds, sound = [], b""
    while kinds[-1:] not in (["session.done"], ["error"]):
        data = (await socket.receive()).data
        if isinstance(data, bytes):
            sound += data
        else:
            kinds.append(json.loads(data)["type"])
    return kinds, sound


async def samples(gateway, name):
    families = text_string_to_metric_families(await gateway.text("/metrics/cells"))
    return [sample for family in families for sample in family.samples if sample.name == name]


async def check_voices(a, b, folder):
    first = await upload(a, "Me", seed=1)
    assert await uploaded(b) == ["Me"]
    assert len(sound := await speak(a)) > FRAME_BYTES
    assert await speak(b) == sound

    assert (await upload(b, "Me", seed=2))["created_at"] > first["created_at"]
    assert sound != await speak(a) == await speak(b)
    assert await upload_sound(a, "Me", seconds=0.1) == 400
    assert await upload_sound(a, "sung", seconds=2) == 200
    assert await uploaded(a) == await uploaded(b) == ["Me", "sung"]

    await asyncio.gather(upload(a, "twice", seed=3), upload(b, "twice", seed=4))
    for name in ("twice", "sung", "me"):
        assert (await b.json("DELETE", f"{VOICES}/{name}"))[0] == 200
    assert await uploaded(a) == list(folder.glob("*.safetensors")) == []
    with pytest.raises(openai.BadRequestError):
        await speak(a)


async def check_streams(gateway, cell):
    direct = cell.client.audio.speech.create(**SPEECH, voice="tiny", stream_format="audio", extra_body=SHORT)
    assert len(direct.content) == 12 * FRAME_BYTES
    async with speaking(gateway, "tiny", "audio", SHORT) as response:
        assert await response.read() == direct.content
    async with session(gateway, "tiny") as socket:
        kinds, sound = await say(socket)
    assert (kinds, len(sound)) == (["audio.start", "audio.done", "session.done"], len(direct.content))


async def check_an_open_socket_learns_of_a_voice(a, b):
    async with session(a, "me") as socket:
        await upload(b, "me", seed=1)
        assert len((await say(socket))[1]) > FRAME_BYTES


async def check_hidden_routes(gateway, cell):
    async with aiohttp.ClientSession(cell.url) as keyless:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await keyless.ws_connect("/v1/audio/speech/stream")
    async with aiohttp.ClientSession(cell.url, headers=cell.admin()) as direct:
        for method, path in (("POST", "/v1/omni/sleep"), ("GET", "/version"), ("GET", "/openapi.json")):
            assert (await direct.request(method, path)).status not in (404, 405)
            assert (await gateway.json(method, path))[0] == 404


async def check_only_listed_hosts_are_fetched_and_no_path_is_read(proxy_servers, cell, file):
    fetched = []

    async def media(request):
        fetched.append(request.path)
        if request.path == "/moved":
            raise web.HTTPFound("/elsewhere")
        return web.Response(body=tone(2), content_type="audio/wav")

    async def clone(gateway, reference):
        body = SPEECH | SHORT | {"ref_audio": reference, "x_vector_only_mode": True, "stream_format": "sse"}
        async with gateway.http.post("/v1/audio/speech", json=body) as response:
            return await response.text()

    file.write_bytes(tone(2))
    async with test_utils.RawTestServer(media) as server:
        closed = proxy_servers.gateway(cell)
        listing = proxy_servers.gateway(
            cell, options=GatewayOptions(media_hosts=(f"{server.host}:{server.port}",))
        )
        assert "not in spec.gateway.mediaHosts" in await clone(closed, str(server.make_url("/unlisted")))
        assert "speech.audio.delta" in await clone(listing, str(server.make_url("/listed")))
        assert "speech.audio.delta" not in await clone(listing, str(server.make_url("/moved")))
    assert {*fetched} == {"/listed", "/moved"}
    for reference in (str(file), file.as_uri()):
        assert "forbidden_reference" in await clone(listing, reference)
    async with listing.http.ws_connect("/v1/audio/speech/stream") as socket:
        await socket.send_json({"type": "session.config", "ref_audio": file.as_uri()})
        assert (await socket.receive_json())["error"]["code"] == "forbidden_reference"


async def check_leaving_aborts(gateway):
    async def aborted():
        ended = await samples(gateway, "vllm_omni:requests_success_total")
        return sum(sample.value for sample in ended if sample.labels["finished_reason"] == "abort")

    before = await aborted()
    async with speaking(gateway, "tiny", "audio", LONG) as response:
        await anext(pieces := response.iter_bytes())
        await pieces.aclose()
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while await aborted() == before:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


async def test_two_cells_speak_with_the_same_voices_and_one_outlives_the_other(
    proxy_servers, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(voices := tmp_path / "voices"))
    document = cloning_model(tmp_path / "model")
    with (
        servers.cell(document, layout="SinglePod", folder=tmp_path / "a") as first,
        servers.cell(document, layout="SinglePod", folder=tmp_path / "b") as second,
    ):
        cells = head("a", first), head("b", second)
        a, b, both = (
            proxy_servers.gateway(*known, keeps_voices=True) for known in (cells[:1], cells[1:], cells)
        )
        await check_streams(a, first)
        await check_voices(a, b, voices)
        await check_an_open_socket_learns_of_a_voice(a, b)
        await check_hidden_routes(both, first)
        await check_only_listed_hosts_are_fetched_and_no_path_is_read(
            proxy_servers, cells[0], tmp_path / "own.wav"
        )
        await check_leaving_aborts(a)
        ended = await samples(both, "vllm_omni:requests_success_total")
        assert {sample.labels["cell"] for sample in ended if sample.value} == {"a", "b"}

        sound = await speak(b)
        async with speaking(b, "tiny", "sse", LONG) as response:
            await anext(lines := response.iter_lines())
            psutil.Process(second.processes[0].pid).children()[0].kill()
            assert "The cell b stopped, or ended" in (await events(lines))[-1]["error"]["message"]
        assert [await speak(both) for _ in range(2)] == [sound, sound]
