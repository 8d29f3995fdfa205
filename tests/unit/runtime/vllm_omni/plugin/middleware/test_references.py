"""The URLs and paths that a client may send to a cell, and the head's middleware that checks them."""

import base64
import json
import random
import tracemalloc

import aiohttp
import msgspec
import pytest
from aiohttp import WSMsgType
from starlette.requests import Request

from omnistage_runtime import media_hosts
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.vllm_omni.plugin.middleware import references
from omnistage_runtime.vllm_omni.plugin.middleware.screening import Screening
from tests.support.runtime import fake_heads, waits

HOSTS = ("cdn.example.com", "*.s3.example.com")
LISTED = "https://cdn.example.com/a.png"
UNLISTED = "https://other.example.com/a.png"


def chat(part):
    return {"model": "/tmp/model", "messages": [{"role": "user", "content": [part]}]}


def picture(url):
    return chat({"type": "image_url", "image_url": {"url": url}})


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (picture(UNLISTED), "url"),
        (picture("https://cdn.example.com:8443/a.png"), "url"),
        (picture("https://cdn.example.com@other.example.com/"), "url"),
        (picture("https://other.example.com\\@cdn.example.com/"), "url"),
        (picture("https://cdn.example.com:port/"), "url"),
        (picture(" ht\ntps://other.example.com/"), "url"),
        (picture("FILE:///tmp/a.png"), "url"),
        (picture("file:a.png"), "url"),
        (chat({"type": "tool_use", "video_url": UNLISTED}), "video_url"),
        ({"type": "tool_use", "input": [{"content": [{"image_url": UNLISTED}]}]}, "image_url"),
        (chat({"type": "video_url", "video_url": {"url": "tcp:other.example.com:80"}}), "url"),
        ({"documents": [{"content": [{"image_url": {"url": UNLISTED}}]}]}, "url"),
        ({"items": [{"ref_audio": ["data:audio/wav;base64,AAAA", "/tmp/a.wav"]}]}, "ref_audio"),
        ({"ref_audio": "//./tmp/a.wav"}, "ref_audio"),
        ({"ref_audio": "data:/../../tmp/a.wav"}, "ref_audio"),
        ({"voice": "../voices/a"}, "voice"),
        ({"voice": "~/a.wav"}, "voice"),
        ({"voice": "own.wav"}, "voice"),
        ({"lora": {"name": "a", "path": "org/adapter"}}, "path"),
        ({"lora": json.dumps({"local_path": "adapter"})}, "local_path"),
        ({"frame_interpolation_model_path": "org/model"}, "frame_interpolation_model_path"),
        ({"extra_params": {"anything": [{"input": "/tmp/a.wav"}]}}, "input"),
        ({"extra_params": json.dumps({"metadata": {"image": LISTED}})}, "image"),
        ({"sampling_params_list": [{"extra_args": {"audio_path": "a"}}]}, "audio_path"),
        ({"unknown": LISTED}, "unknown"),
    ],
)
def test_a_path_or_an_unlisted_url_is_rejected_by_its_field(body, field, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.wav").touch()
    with pytest.raises(references.ForbiddenReferenceError) as raised:
        references.check(body, HOSTS)
    assert raised.value.field == field


@pytest.mark.parametrize(
    "body",
    [
        picture(LISTED),
        picture("http://user:secret@a.s3.example.com?signature=a%2Fb"),
        picture("data:image/png;base64,AAAA"),
        chat({"type": "text", "text": UNLISTED}),
        chat({"type": "image_url", "image_url": {"url": LISTED}, "uuid": LISTED}),
        chat({"type": "document", "document": {"data": {"url": UNLISTED}}}),
        {"documents": [{"text": "A page.", "url": UNLISTED, "source": "/tmp/page.md"}]},
        {"item": {"content": [{"transcript": "."}]}, "extra_params": {"user_text": f"{UNLISTED} is down."}},
        chat({"type": "tool_use", "input": {"file_path": "/tmp/notes.txt"}}),
        {"messages": [{"role": "tool", "content": "/tmp/notes.txt"}], "metadata": {"page": UNLISTED}},
        {"tools": [{"function": {"parameters": {"$schema": UNLISTED, "path": {"default": "/tmp"}}}}]},
        {"input": "/tmp is a folder.", "voice": "examples", "language": "en/US", "lora": None, "path": ""},
        {"prompt": '{"path": "a winding one"}', "extra_params": {"negative_prompt": "../"}},
    ],
)
def test_text_data_and_listed_urls_pass(body, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").mkdir()
    references.check(body, HOSTS)


def test_a_long_field_name_is_cut_before_it_is_matched():
    references.check({"a" * 100 + "_path": ["word"]}, HOSTS)


def test_base64_that_begins_with_a_slash_is_no_path():
    seeded = random.Random(1)
    for start in (b"\xff\xd8\xff", b"\xff" * 9, b"\xfe"):
        for size in range(300):
            references.check({"audio": base64.b64encode(start + seeded.randbytes(size)).decode()}, ())


@pytest.fixture
async def proxy_servers():
    proxy_servers = fake_heads.ProxyServers()
    yield proxy_servers
    await proxy_servers.close()


@pytest.fixture
async def head(proxy_servers):
    return await proxy_servers.cell("a", middleware=Screening)


@pytest.mark.parametrize(("hosts", "status"), [(HOSTS, 200), ((), 400)])
async def test_only_the_manifest_lists_hosts(proxy_servers, head, hosts, status):
    gateway = proxy_servers.gateway(head, options=GatewayOptions(media_hosts=hosts))
    forged = {media_hosts.HEADER: "cdn.example.com"}
    found, body = await gateway.json("POST", "/v1/embeddings", json=picture(LISTED), headers=forged)
    assert found == status
    assert ("not in spec.gateway.mediaHosts" in json.dumps(body)) == (status == 400)


async def test_every_encoding_of_a_request_is_checked_before_upstream_sees_it(proxy_servers, head):
    gateway = proxy_servers.gateway(head, options=GatewayOptions(media_hosts=HOSTS))
    upload = aiohttp.FormData({"image_reference": json.dumps({"image_url": UNLISTED})})
    upload.add_field("image", bytes(2 << 20), filename="a.png")
    requests = [
        {"data": upload},
        {"data": [("url[]", UNLISTED), ("url[]", LISTED)]},
        {"data": json.dumps(picture(UNLISTED)), "headers": {"Content-Type": "multipart/form-data"}},
        {"params": {"mask_image": UNLISTED}},
        {"data": json.dumps(picture(UNLISTED)).encode("utf-16"), "headers": {"Content-Type": "text/plain"}},
    ]
    for request in requests:
        status, body = await gateway.json("POST", "/v1/images/edits", **request)
        assert (status, body["error"]["code"]) == (400, "forbidden_reference")
    assert (await gateway.json("POST", "/v1/images/edits", data="[" * 100_000))[0] == 400
    for content_type in ("multipart/form-data", "multipart/form-data; boundary=x"):
        broken = {"data": "no form", "headers": {"Content-Type": content_type}}
        assert (await gateway.json("POST", "/v1/images/edits", **broken))[0] == 400
    assert head.seen == []


async def test_a_large_upload_reaches_upstream_whole_and_is_never_held_in_memory():
    start = b'--x\r\nContent-Disposition: form-data; name="video"; filename="a.mp4"\r\n\r\n'
    chunks = [start, *[b"\xff" * (1 << 20)] * 32, b"\r\n--x--\r\n"]
    sizes = []

    async def receive():
        return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

    async def upstream(scope, receive, send):
        async with Request(scope, receive).form() as form:
            sizes.append(form["video"].size)

    headers = [(b"content-type", b"multipart/form-data; boundary=x")]
    tracemalloc.start()
    try:
        await Screening(upstream)({"type": "http", "query_string": b"", "headers": headers}, receive, None)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes == [32 << 20]
    assert peak < 16 << 20


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/v1/audio/speech/stream", json.dumps({"type": "session.config", "ref_audio": UNLISTED})),
        ("/v1/realtime/robot/openpi", msgspec.msgpack.encode({b"image": "/tmp/a.png"})),
    ],
)
async def test_a_forbidden_message_closes_its_websocket(proxy_servers, head, path, message):
    gateway = proxy_servers.gateway(head, options=GatewayOptions(media_hosts=HOSTS))
    client = await gateway.http.ws_connect(path)
    upstream = await waits.with_timeout(head.sockets.get())
    await client.send_json({"ref_audio": LISTED})
    await client.send_bytes(b"\xff\x00")
    assert await waits.with_timeout(upstream.receive_json()) == {"ref_audio": LISTED}
    assert await waits.with_timeout(upstream.receive_bytes()) == b"\xff\x00"

    await (client.send_str(message) if isinstance(message, str) else client.send_bytes(message))
    assert (await waits.with_timeout(upstream.receive()))["type"] == "websocket.disconnect"
    assert (await waits.with_timeout(client.receive_json()))["error"]["code"] == "forbidden_reference"
    assert (await waits.with_timeout(client.receive()))[:2] == (WSMsgType.CLOSE, 1008)
