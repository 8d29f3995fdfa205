"""What the proxy forwards between a client and a healthy cell, and what it removes."""

import asyncio
import gzip

import aiohttp
import openai
import pytest
import yarl
from starlette.responses import JSONResponse, Response

from omnistage_api.contract import cell_routes
from tests.support.runtime.fake_heads import delta
from tests.support.runtime.waits import with_timeout

CHAT = {"model": "org/omni", "messages": [{"role": "user", "content": "Hello"}], "stream": True}


async def raw(gateway, request):
    reader, writer = await asyncio.open_connection(*gateway.address)
    writer.write(request.encode())
    answer = await with_timeout(reader.read())
    writer.close()
    return answer


async def test_each_plain_route_reaches_a_cell_as_it_was_sent(proxy_servers):
    gateway = proxy_servers.gateway(await proxy_servers.cell("a"), keeps_voices=True)
    plain = [route for route in cell_routes.ALLOWED if route.policy.name in ("ANY", "VOICE", "SEARCH")]
    for method, path, *_ in plain:
        if (path := path.format(id="x%20y")) not in ("/v1/audio/speech", "/v1/chat/completions"):
            _, echo = await gateway.json(method, yarl.URL(f"{path}?a=%2F+b&a=2", encoded=True))
            assert (echo["method"], echo["path"], echo["query"]) == (method, path, "a=%2F+b&a=2")


async def test_audio_and_events_arrive_before_the_next_are_made(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    speaking = asyncio.ensure_future(gateway.http.post("/v1/audio/speech", json={}))
    chatting = asyncio.create_task(gateway.client.chat.completions.create(**CHAT))
    streams = [await with_timeout(cell.streams.get()), await with_timeout(cell.streams.get())]
    for word in ("one", "two"):
        for stream in streams:
            stream.send(delta(word))
        assert await with_timeout((await speaking).content.readexactly(len(delta(word)))) == delta(word)
        assert (await with_timeout(anext(await chatting))).choices[0].delta.content == word
    for stream in streams:
        stream.send(b"data: [DONE]", None)
    assert await (await speaking).read() == b"data: [DONE]"
    assert [chunk async for chunk in await chatting] == []


async def test_headers_of_one_connection_stay_on_it(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    sent = {
        "Connection": "X-Hop",
        "X-Hop": "1",
        "TE": "trailers",
        "Proxy-Authorization": "x",
        "X-Kept": "7",
    }
    _, echo = await gateway.json("POST", "/tokenize", headers=sent, json={}, expect100=True)
    assert not {"connection", "x-hop", "te", "proxy-authorization", "expect"} & echo["headers"].keys()
    assert (echo["headers"]["x-kept"], echo["size"]) == ("7", 2)

    async def answer(request):
        kept = {"Location": "/v1/omni/sleep", "Set-Cookie": "a=b", "Content-Encoding": "gzip"}
        return Response(gzip.compress(b"moved"), 307, kept | {"Connection": "X-Hop", "X-Hop": "1"})

    cell.answer = answer
    async with gateway.http.post("/tokenize", allow_redirects=False) as response:
        assert (response.status, await response.read()) == (307, b"moved")
        assert (response.headers["Set-Cookie"], response.headers["X-Omnistage-Cell"]) == ("a=b", "a")
        assert "X-Hop" not in response.headers
    assert cell.seen == ["/tokenize", "/tokenize"]


async def test_an_upload_is_read_only_as_fast_as_the_head_takes_it(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    piece, count, sent, ahead = bytes(1 << 20), 100, 0, []

    async def upload():
        nonlocal sent
        for _ in range(count):
            sent += len(piece)
            yield piece

    async def answer(request):
        received = 0
        async for data in request.stream():
            received += len(data)
            ahead.append(sent - received)
            for _ in range(10):
                await asyncio.sleep(0)
        return JSONResponse(received)

    cell.answer = answer
    assert await gateway.json("POST", "/v1/images/edits", data=upload()) == (200, count * len(piece))
    # The kernel's socket buffers hold the rest.
    assert max(ahead) < count * len(piece) / 2


async def test_a_rejection_before_the_upload_has_ended_reaches_the_client(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))

    async def upload():
        yield b"start"
        await asyncio.Future()

    async def answer(request):
        return JSONResponse("no", 413)

    cell.answer = answer
    assert await with_timeout(gateway.json("POST", "/v1/images/edits", data=upload())) == (413, "no")


@pytest.mark.parametrize("begun", [False, True])
async def test_a_client_that_disconnects_is_also_disconnected_from_the_head(proxy_servers, begun):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    reader, writer = await asyncio.open_connection(*gateway.address)
    writer.write(b"POST /v1/audio/speech HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
    stream = await with_timeout(cell.streams.get())
    if begun:
        stream.send(b"sound")
        await with_timeout(reader.readuntil(b"sound"))
    writer.close()
    await with_timeout(stream.closed.wait())
    assert 'omnistage_cell_requests_active{cell="a"} 0.0' in await gateway.text("/metrics")


@pytest.mark.parametrize("ended", [False, True])
async def test_a_client_that_disconnects_during_or_after_a_streamed_upload_aborts_it(proxy_servers, ended):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    messages = asyncio.Queue()

    async def answer(request):
        while True:
            messages.put_nowait(message := await request.receive())
            if message["type"] == "http.disconnect":
                return Response()

    cell.answer = answer
    _, writer = await asyncio.open_connection(*gateway.address)
    writer.write(b"POST /tokenize HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n")
    assert (await with_timeout(messages.get()))["body"] == b"{}"
    if ended:
        writer.write(b"0\r\n\r\n")
        assert not (await with_timeout(messages.get()))["more_body"]
    writer.close()
    assert await with_timeout(messages.get()) == {"type": "http.disconnect"}


async def test_a_response_is_read_only_as_fast_as_the_client_takes_it(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    piece, count = bytes(1 << 20), 100
    asking = asyncio.ensure_future(gateway.http.post("/v1/audio/speech"))
    (stream := await with_timeout(cell.streams.get())).send(*[piece] * count, None)
    received, ahead = 0, []
    async for data in (await with_timeout(asking)).content.iter_any():
        received += len(data)
        ahead.append((count - stream.pieces.qsize()) * len(piece) - received)
        for _ in range(10):
            await asyncio.sleep(0)
    assert received == count * len(piece)
    # The kernel's socket buffers hold the rest.
    assert max(ahead) < count * len(piece) / 2


async def test_a_chunked_body_is_never_passed_on_under_a_length_that_the_client_claims(proxy_servers):
    gateway = proxy_servers.gateway(await proxy_servers.cell("a"))
    head = "POST /tokenize HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: 2\r\n"
    answer = await raw(gateway, f"{head}Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n")
    assert answer.endswith(b'"size":5}')


@pytest.mark.parametrize(("value", "status"), [("声", b"200"), ("a\x01b", b"400"), ("a\x7fb", b"400")])
async def test_a_header_is_passed_on_byte_for_byte_or_rejected(proxy_servers, value, status):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))

    async def answer(request):
        return Response(headers={"X-Name": request.headers["X-Name"]})

    cell.answer = answer
    head = f"POST /tokenize HTTP/1.1\r\nHost: x\r\nConnection: close\r\nX-Name: {value}\r\n\r\n"
    response = await raw(gateway, head)
    assert (response.split()[1], value.encode() in response) == (status, status == b"200")


@pytest.mark.parametrize(
    "target",
    [
        "POST /v1/omni/sleep",
        "POST /start_profile",
        "POST /update_weights",
        "GET /docs",
        "POST //v1/omni/sleep",
        "POST /v1/audio/speech/../../omni/sleep",
        "POST /v1/audio/speech/%2e%2e/%2e%2e/omni/sleep",
        "POST /v1/omni/sleep?/v1/audio/speech",
        "POST /v1/omni/sleep;/v1/audio/speech",
        "POST /v1/responses/..%2Fomni%2Fsleep%3F/cancel",
        "POST /v1/realtime/sessions/%2Fv1%2Fomni%2Fsleep.a/step",
        "DELETE /v1/audio/voices/..",
        "DELETE /v1/audio/voices/%2E%2E",
        "PUT /v1/audio/speech",
        "POST /v1%2Faudio%2fspeech",
        "GET /v1/videos/video_1.a%2Fcontent",
        "POST /tokenize%0A",
        "POST /tokenize/",
        "GET /openapi.json",
    ],
)
async def test_no_spelling_of_a_path_reaches_a_hidden_route(proxy_servers, target):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    answer = await raw(gateway, f"{target} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
    assert answer.split()[1] in (b"404", b"405")
    assert b'"invalid_request_error"' in answer
    assert cell.seen == []


async def test_an_id_stays_one_part_of_the_path(proxy_servers):
    gateway = proxy_servers.gateway(await proxy_servers.cell("a"))
    for name in ("a%3Fb%23c", "%252F", "%E5%A3%B0", "%7Bid%7D", "a%0Db"):
        _, echo = await gateway.json("DELETE", yarl.URL(f"/v1/audio/voices/{name}", encoded=True))
        assert (echo["path"], echo["query"]) == (f"/v1/audio/voices/{name}", "")


async def test_a_voice_is_rejected_when_no_volume_would_keep_it(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    form = aiohttp.FormData({"name": "me"})
    form.add_field("audio_sample", bytes(1 << 20), filename="me.wav")
    status, body = await gateway.json("POST", "/v1/audio/voices", data=form)
    assert (status, body["error"]["code"], cell.seen) == (400, "voices_not_kept", [])
    assert "spec.voices.claimName" in body["error"]["message"]


async def test_the_gateway_names_its_model_and_its_health_with_no_cell(proxy_servers):
    gateway, cell = proxy_servers.gateway(), await proxy_servers.cell("a")

    async def statuses():
        return [(await gateway.http.get(path)).status for path in ("/ready", "/health", "/v1/models")]

    assert await statuses() == [503, 503, 200]
    gateway.set_heads(cell.head._replace(own_revision=False))
    assert await statuses() == [503, 503, 200]
    gateway.set_heads(cell)
    assert await statuses() == [200, 200, 200]
    gateway.set_heads()
    assert await statuses() == [200, 503, 200]
    assert [model.id async for model in gateway.client.models.list()] == ["org/omni"]
    assert (await gateway.client.models.retrieve("org/omni")).id == "org/omni"
    with pytest.raises(openai.NotFoundError, match="is not served here"):
        await gateway.client.models.retrieve("other")
