"""Which cell gets a request, and what the client gets when a cell or the gateway stops."""

import asyncio

import aiohttp
import openai
import pytest
from starlette.responses import JSONResponse

from omnistage_api.contract.cell_routes import LoadKind
from omnistage_runtime.gateway.common import activator
from omnistage_runtime.gateway.proxy import pool
from tests.support.runtime.fake_heads import delta
from tests.support.runtime.waits import TIMEOUT_SECONDS, with_timeout

CHAT = {"model": "org/omni", "messages": [{"role": "user", "content": "Hello"}], "stream": True}
LOSSES = {
    "dies": lambda gateway, cell, others: cell.die(),
    "leaves the slices in silence": lambda gateway, cell, others: gateway.set_heads(*others),
    "is replaced under its name": lambda gateway, cell, others: gateway.set_heads(
        cell.head._replace(port=1), *others
    ),
}


@pytest.fixture(params=LOSSES)
def lose(request):
    return LOSSES[request.param]


async def serving_cell(gateway, **options):
    return (await gateway.json("POST", "/tokenize", **options))[1]["cell"]


async def chat(gateway, cell):
    """A chat in that cell which has had its first word."""
    asking = asyncio.create_task(gateway.client.chat.completions.create(**CHAT))
    (stream := await with_timeout(cell.streams.get())).send(delta("one"))
    await anext(chunks := await asking)
    return stream, chunks


async def test_a_request_goes_to_the_cell_with_fewest_open_and_ties_go_round_robin(proxy_servers):
    a, b, c = [await proxy_servers.cell(name) for name in "abc"]
    gateway = proxy_servers.gateway(a, b, c)
    stream, chunks = await chat(gateway, a)
    assert [await serving_cell(gateway) for _ in range(4)] == ["b", "c", "b", "c"]
    stream.send(None)
    assert [chunk async for chunk in chunks] == []
    assert await serving_cell(gateway) == "a"


async def test_new_work_goes_only_to_ready_cells_of_the_gateways_revision(proxy_servers):
    a, b, c = [await proxy_servers.cell(name) for name in "abc"]
    gateway = proxy_servers.gateway(a.head._replace(ready=False), b.head._replace(own_revision=False), c)
    assert {await serving_cell(gateway) for _ in range(3)} == {"c"}


async def test_a_cell_that_accepts_no_connection_is_skipped_with_the_upload_whole_and_is_then_tried_last(
    proxy_servers,
):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")
    now = 0
    gateway = proxy_servers.gateway(a, b, clock=lambda: now)
    a.stop_listening()
    _, echo = await gateway.json("POST", "/v1/images/edits", data=bytes(1 << 19), chunked=True)
    assert (echo["cell"], echo["size"]) == ("b", 1 << 19)
    assert next(gateway.pool.least_busy(LoadKind.REQUEST, set())).name == "b"
    now += pool.SUSPECT_SECONDS
    assert next(gateway.pool.least_busy(LoadKind.REQUEST, set())).name == "a"


async def test_with_no_cell_to_take_it_a_request_gets_a_503_with_retry_after(proxy_servers):
    gateway, cell = proxy_servers.gateway(), await proxy_servers.cell("a")
    cell.stop_listening()
    for cells, cause in (([], "No cell is ready"), ([cell], "The cell a did not accept a connection")):
        with pytest.raises(openai.InternalServerError, match=cause) as caught:
            await gateway.set_heads(*cells).client.chat.completions.create(**CHAT)
        assert (caught.value.status_code, caught.value.code) == (503, "cell_unavailable")
        assert caught.value.response.headers["Retry-After"] == "5"


async def test_a_request_that_loses_its_cell_before_the_first_byte_goes_to_another(proxy_servers, lose):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")
    gateway = proxy_servers.gateway(a, b)
    asking = asyncio.create_task(gateway.client.audio.speech.create(model="m", voice="v", input="Hello"))
    await with_timeout(a.streams.get())
    lose(gateway, a, [b])
    (await with_timeout(b.streams.get())).send(b"sound", None)
    assert (await with_timeout(asking)).content == b"sound"


async def test_a_request_that_kills_two_cells_is_not_offered_to_a_third(proxy_servers):
    a, b, c = [await proxy_servers.cell(name) for name in "abc"]
    gateway = proxy_servers.gateway(a, b, c)
    asking = asyncio.create_task(gateway.client.audio.speech.create(model="m", voice="v", input="Hello"))
    for cell in (a, b):
        await with_timeout(cell.streams.get())
        cell.die()
    with pytest.raises(openai.InternalServerError, match="The cell b stopped, or ended") as caught:
        await with_timeout(asking)
    assert (caught.value.status_code, c.streams.empty()) == (503, True)


@pytest.mark.parametrize(
    ("path", "options"), [("/v1/realtime/sessions", {}), ("/v1/images/edits", {"chunked": True})]
)
async def test_what_leaves_something_behind_or_was_not_kept_is_not_sent_again(proxy_servers, path, options):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")

    async def answer(request):
        a.die()
        await asyncio.Future()

    a.answer = answer
    status, body = await with_timeout(proxy_servers.gateway(a, b).json("POST", path, data=b"{}", **options))
    assert (status, body["error"]["code"], b.seen) == (503, "cell_unavailable", [])


@pytest.mark.parametrize("path", ["/tokenize", "/v1/realtime/sessions"])
async def test_a_head_s_own_503_reaches_the_client_only_if_no_other_cell_is_there(proxy_servers, path):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")

    async def answer(request):
        return JSONResponse("stopping", 503)

    a.answer, gateway = answer, proxy_servers.gateway(a, b)
    assert (await gateway.json("POST", path, json={}))[1]["cell"] == "b"
    assert await gateway.set_heads(a).json("POST", path, json={}) == (503, "stopping")


async def test_a_head_s_own_503_keeps_its_cause_in_a_pipeline_that_may_sleep(proxy_servers, monkeypatch):
    monkeypatch.setattr(activator, "BRIEF_WAIT_SECONDS", 0)
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"), wake_seconds=TIMEOUT_SECONDS)

    async def answer(request):
        return JSONResponse("No diffusion stage", 503)

    cell.answer = answer
    assert await gateway.json("POST", "/v1/images/generations", json={}) == (503, "No diffusion stage")


async def test_a_loss_during_an_upload_is_a_503(proxy_servers, lose):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))

    async def upload():
        while True:
            yield bytes(1 << 16)
            await asyncio.sleep(0)

    async def answer(request):
        lose(gateway, cell, [])
        await asyncio.Future()

    cell.answer = answer
    status, body = await with_timeout(gateway.json("POST", "/v1/images/edits", data=upload()))
    assert (status, body["error"]["code"]) == (503, "cell_unavailable")


async def test_a_loss_within_an_event_ends_that_stream_with_an_error_and_no_other(proxy_servers, lose):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")
    gateway = proxy_servers.gateway(a, b)
    (doomed, broken), (stream, sound) = await chat(gateway, a), await chat(gateway, b)
    doomed.send(delta("two") + delta("three")[:20])
    assert (await anext(broken)).choices[0].delta.content == "two"
    lose(gateway, a, [b])
    with pytest.raises(openai.APIError, match="The cell a stopped, or ended"):
        await with_timeout(anext(broken))
    stream.send(delta("two")[:-1], b"\n", None)
    assert [chunk.choices[0].delta.content async for chunk in sound] == ["two"]


@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11], ids=["1.0", "1.1"])
async def test_a_loss_during_raw_audio_resets_the_connection(proxy_servers, lose, version):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    reader, writer = await asyncio.open_connection(*gateway.address)
    writer.write(b"POST /v1/audio/speech HTTP/%d.%d\r\nHost: x\r\n\r\n" % version)
    (await with_timeout(cell.streams.get())).send(b"sound")
    await with_timeout(reader.readuntil(b"sound"))
    lose(gateway, cell, [])
    with pytest.raises(ConnectionResetError):
        await with_timeout(reader.read())
    writer.close()


async def test_a_cell_that_drains_finishes_its_requests(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    stream, chunks = await chat(gateway, cell)
    gateway.set_heads(cell.head._replace(ready=False))
    stream.send(delta("two"), None)
    assert [chunk.choices[0].delta.content async for chunk in chunks] == ["two"]


async def test_a_stopping_gateway_finishes_its_streams_and_sockets(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"), drain_seconds=10 * TIMEOUT_SECONDS)
    stream, chunks = await chat(gateway, cell)
    client = await gateway.http.ws_connect("/v1/audio/speech/stream")
    head = await with_timeout(cell.sockets.get())
    gateway.serving.cancel()
    stream.send(delta("two"), None)
    assert [chunk.choices[0].delta.content async for chunk in chunks] == ["two"]
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*gateway.address)
    await client.send_str("still heard")
    assert await with_timeout(head.receive_text()) == "still heard"
    await client.close()
    await with_timeout(asyncio.wait([gateway.serving]))


async def test_a_stream_that_outlasts_the_drain_is_truncated(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    asking = asyncio.ensure_future(gateway.http.post("/v1/audio/speech"))
    (stream := await with_timeout(cell.streams.get())).send(b"sound")
    response = await asking
    gateway.serving.cancel()
    with pytest.raises(aiohttp.ClientPayloadError):
        await with_timeout(response.read())
    await with_timeout(stream.closed.wait())
