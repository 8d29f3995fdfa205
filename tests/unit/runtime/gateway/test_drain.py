"""How either gateway stops, and the id that it gives each request."""

import asyncio
import contextlib
import json
import re

import aiohttp
import openai
import pytest
from prometheus_client import generate_latest
from starlette.responses import JSONResponse

from omnistage_runtime.gateway.http import client_connection
from omnistage_runtime.vllm_omni.request_tags import RequestTag
from tests.support.runtime import either_gateway
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.waits import TIMEOUT_SECONDS, until, with_timeout

pytestmark = [pytest.mark.processes, pytest.mark.timeout(60)]

LONG = 10 * TIMEOUT_SECONDS
MODELS = b"GET /v1/models HTTP/1.1\r\nHost: x\r\n\r\n"


async def stop(gateway):
    async def is_closing():
        async with gateway.connection() as (reader, writer):
            writer.write(MODELS)
            return b"connection: close" in (await reader.readuntil(b"\r\n\r\n")).lower()

    gateway.serving.cancel()
    await until(is_closing)


async def test_a_connection_is_closed_only_by_a_response_that_says_so(start_gateway):
    gateway = await start_gateway(drain_seconds=LONG, linger_seconds=LONG)
    async with gateway.connection() as (reader, writer):
        writer.write(MODELS)
        head = await with_timeout(reader.readuntil(b"\r\n\r\n"))
        await with_timeout(reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
        await stop(gateway)
        await asyncio.sleep(0.25)
        assert (reader.at_eof(), gateway.serving.done()) == (False, False)
        writer.write(MODELS)
        answer = (await with_timeout(reader.read())).lower()
    assert answer.startswith(b"http/1.1 200")
    assert b"connection: close" in answer
    await with_timeout(asyncio.wait([gateway.serving]))


async def test_a_stream_ends_whole_and_its_connection_serves_once_more(start_gateway):
    gateway = await start_gateway(drain_seconds=LONG, linger_seconds=LONG)
    async with gateway.connection() as (reader, writer):
        body = json.dumps(either_gateway.chat("one pause@thinker two", stream=True)).encode()
        writer.write(either_gateway.request_head(len(body)) + body)
        finish = await gateway.begin()
        await with_timeout(reader.readuntil(b"one"))
        await stop(gateway)
        assert (await gateway.load()).open == 1
        async with aiohttp.request("GET", f"{gateway.monitor}/metrics") as page:
            assert "omnistage_gateway_requests_open" in await page.text()
        finish()
        assert b"two" in await with_timeout(reader.readuntil(b"\r\n0\r\n\r\n"))
        writer.write(MODELS)
        assert b" 200 " in await with_timeout(reader.read())
    await with_timeout(asyncio.wait([gateway.serving]))


async def test_an_idle_connection_does_not_keep_the_gateway_for_the_whole_drain(start_gateway):
    gateway = await start_gateway(drain_seconds=LONG, linger_seconds=0.05)
    await gateway.ask()
    gateway.serving.cancel()
    await with_timeout(asyncio.wait([gateway.serving]))
    assert gateway.serving.cancelled()


@pytest.mark.parametrize(
    "begun",
    [b"", b"GET /v1/mo", MODELS + b"GET /v1/mo"],
    ids=["silent", "first", "second"],
)
async def test_a_connection_that_brings_no_whole_request_is_closed(start_gateway, monkeypatch, begun):
    monkeypatch.setattr(client_connection, "KEEP_ALIVE_SECONDS", 0.2)
    gateway = await start_gateway()
    async with gateway.connection() as (reader, writer):

        async def trickle():
            while begun:
                await asyncio.sleep(0.02)
                writer.write(b"d")

        writer.write(begun)
        trickling = asyncio.create_task(trickle())
        try:
            with contextlib.suppress(ConnectionError):
                await with_timeout(reader.read())
        finally:
            trickling.cancel()


async def test_a_response_may_take_longer_than_a_connection_may_idle(start_gateway, monkeypatch):
    monkeypatch.setattr(client_connection, "KEEP_ALIVE_SECONDS", 0.5)
    gateway = await start_gateway()
    chunks, finish = await gateway.stream()
    async with gateway.connection() as (reader, _):
        assert await with_timeout(reader.read()) == b""
    finish()
    assert "two" in "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


def ended():
    page = generate_latest().decode()
    return [metric(page, "omnistage_requests_total", outcome=outcome) for outcome in ("failed", "aborted")]


async def test_a_request_that_is_cut_counts_as_failed_and_not_as_its_client_s_doing(start_gateway):
    gateway = await start_gateway()
    await gateway.stream()
    failed, aborted = ended()
    gateway.serving.cancel()
    await with_timeout(asyncio.wait([gateway.serving]))
    assert ended() == [failed + 1, aborted]


async def test_what_is_open_at_the_deadline_ends_in_a_clear_error(start_gateway):
    gateway = await start_gateway()
    chunks, _ = await gateway.stream()
    async with gateway.connection() as (reader, writer):
        writer.write(either_gateway.request_head(100))
        await gateway.has_open(2)
        gateway.serving.cancel()
        with pytest.raises(openai.APIError, match="The gateway had to stop") as raised:
            await with_timeout(anext(chunk async for chunk in chunks if not chunk.choices))
        assert raised.value.code == "gateway_stopped"
        assert b" 503 " in await with_timeout(reader.readline())


@pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11], ids=["1.0", "1.1"])
async def test_raw_audio_that_is_cut_cannot_pass_for_whole(start_gateway, version):
    gateway = await start_gateway(awake=False, stages=("voice",))
    await gateway.add("voice")
    body = json.dumps({"input": "one two pause@voice", "response_format": "pcm"}).encode()
    async with gateway.connection() as (reader, writer):
        writer.write(
            either_gateway.request_head(len(body), "/v1/audio/speech").replace(b"1.1", b"%d.%d" % version)
            + body
        )
        assert b" 200 " in await with_timeout(reader.readline())
        gateway.serving.cancel()
        if version == aiohttp.HttpVersion10:
            with pytest.raises(ConnectionResetError):
                await with_timeout(reader.read())
        else:
            assert not (await with_timeout(reader.read())).endswith(b"\r\n0\r\n\r\n")


@pytest.mark.parametrize("start_gateway", ["cells"], indirect=True)
async def test_a_websocket_that_is_cut_is_told_to_reconnect(start_gateway):
    gateway = await start_gateway()
    client = await gateway.http.ws_connect("/v1/realtime")
    gateway.serving.cancel()
    closing = await with_timeout(client.receive())
    assert (closing.data, "had to stop" in closing.extra) == (aiohttp.WSCloseCode.SERVICE_RESTART, True)


async def test_every_response_has_an_id_of_the_gateway_s_own(start_gateway):
    gateway, mine = await start_gateway(), {"X-Request-Id": "mine"}
    answers = [
        await gateway.ask(headers=mine),
        await gateway.http.get("/nothing"),
        await gateway.http.get("/ready"),
    ]
    ids = [value for answer in answers for value in answer.headers.getall("X-Request-Id")]
    assert len(set(filter(re.compile("[0-9a-f]{32}").fullmatch, ids))) == len(ids) == 3


@pytest.mark.parametrize("given", [[], ["mine"]], ids=["none", "mine"])
async def test_a_cell_is_given_the_id_that_the_client_gets_beside_any_of_the_client_s_own(
    proxy_servers, given
):
    """vLLM-Omni names a chat's answer after X-Request-Id, and without one after the body's request_id."""
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))

    async def answer(request):
        ids = [request.headers.getlist("X-Request-Id"), RequestTag.from_headers(request.headers).request_id]
        return JSONResponse(ids, headers={"X-Request-Id": "upstream's"})

    cell.answer = answer
    headers = [("X-Request-Id", request_id) for request_id in given] + [("X-Omnistage-Request-Id", "forged")]
    response = await gateway.http.post("/v1/videos/sync", headers=headers)
    assert await response.json() == [given, *response.headers.getall("X-Request-Id")]


async def test_a_websocket_is_admitted_or_rejected_like_any_request(start_gateway):
    gateway = await start_gateway(max_requests=1)

    async def rejection():
        with pytest.raises(aiohttp.WSServerHandshakeError) as raised:
            await gateway.http.ws_connect("/nothing")
        assert re.fullmatch("[0-9a-f]{32}", raised.value.headers["X-Request-Id"])
        return raised.value.status

    assert await rejection() == 404
    await gateway.stream()
    assert await rejection() == 429
