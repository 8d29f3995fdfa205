"""The proxy's buffers count against the memory budget for as long as they are in use."""

import asyncio
import contextlib
import os
import struct

import pytest
from aiohttp import WSCloseCode
from prometheus_client import REGISTRY
from starlette.responses import JSONResponse

from omnistage_api.contract import gateway_memory
from omnistage_runtime.gateway.memory import budget
from tests.support.runtime import either_gateway
from tests.support.runtime.fake_heads import delta
from tests.support.runtime.waits import until, with_timeout

MIB = 1 << 20
SOCKET = "/v1/audio/speech/stream"


@pytest.fixture(autouse=True)
def smallest_budget(monkeypatch):
    """It is 16 MiB, of which large requests may fill 12."""
    monkeypatch.setattr(gateway_memory, "NATIVE", gateway_memory.GatewayMemory(0, 0))


@pytest.fixture
def held():
    """Returns a function that waits until the count, less its value at the start, is within bounds."""

    def count():
        return REGISTRY.get_sample_value("omnistage_gateway_held_bytes")

    async def wait(least=0, most=float("inf")):
        async def reached():
            return least <= count() - before <= most

        await until(reached)

    before = count()
    return wait


@contextlib.asynccontextmanager
async def unfinished_message(gateway, size):
    """A WebSocket whose client has sent all but the last byte of a message. Yields its reader."""
    reader, writer = await asyncio.open_connection(*gateway.address)
    upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    lines = [f"GET {SOCKET} HTTP/1.1", "Host: x", *upgrade, f"Sec-WebSocket-Key: {'A' * 22}==", "\r\n"]
    writer.write("\r\n".join(lines).encode())
    assert b" 101 " in await with_timeout(reader.readuntil(b"\r\n\r\n"))
    writer.write(struct.pack("!BBQ4x", 0x82, 0xFF, size) + bytes(size - 1))
    try:
        yield reader
    finally:
        writer.close()


async def test_a_websocket_message_counts_as_it_arrives_and_ordinary_sessions_go_on(proxy_servers, held):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    client = await gateway.http.ws_connect(SOCKET)
    head = await with_timeout(cell.sockets.get())
    async with unfinished_message(gateway, MIB):
        await held(least=8 * MIB)
        async with unfinished_message(gateway, MIB) as reader:
            opcode, _, code = struct.unpack_from("!BBH", await with_timeout(reader.read()))
        assert (opcode, code) == (0x88, WSCloseCode.TRY_AGAIN_LATER)
        await client.send_str("heard")
        assert await with_timeout(head.receive_text()) == "heard"
    await held(most=budget.REQUEST_BYTES)


async def test_a_session_may_pass_more_than_the_budget_in_both_directions(proxy_servers, held):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    client = await gateway.http.ws_connect(SOCKET)
    head = await with_timeout(cell.sockets.get())
    message = os.urandom(MIB // 2)
    for _ in range(40):
        await client.send_bytes(message)
        await head.send_bytes(await with_timeout(head.receive_bytes()))
        assert await with_timeout(client.receive_bytes()) == message
    await held(most=budget.REQUEST_BYTES)


@pytest.mark.parametrize("sender", ["client", "cell"])
async def test_a_websocket_message_that_can_never_fit_closes_its_socket(proxy_servers, held, sender):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    client = await gateway.http.ws_connect(SOCKET)
    head = await with_timeout(cell.sockets.get())
    await (client if sender == "client" else head).send_bytes(bytes(3 * MIB))
    closing = await with_timeout(client.receive())
    assert (closing.data, "MiB of memory" in closing.extra) == (WSCloseCode.MESSAGE_TOO_BIG, True)
    assert (await with_timeout(head.receive()))["type"] == "websocket.disconnect"
    await held(most=0)


async def test_an_event_counts_until_it_is_whole_and_an_endless_one_ends_the_stream(proxy_servers, held):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    asking = asyncio.ensure_future(gateway.http.post(either_gateway.CHAT))
    (stream := await with_timeout(cell.streams.get())).send(delta("one"), b"data: " + b"x" * MIB)
    response = await with_timeout(asking)
    await held(least=MIB)
    stream.send(b"\n\n")
    await with_timeout(response.content.readexactly(len(delta("one")) + len(b"data: \n\n") + MIB))
    await held(most=budget.REQUEST_BYTES)
    stream.send(b"data: " + b"x" * 16 * MIB)
    assert (await with_timeout(response.read())).startswith(b"event: error\n")


async def test_a_response_that_is_read_whole_for_its_id_must_fit(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))

    async def answer(request):
        return JSONResponse({"session_id": "s", "more": "x" * int(request.query_params["size"])})

    cell.answer = answer
    statuses = [(await gateway.json("POST", f"/v1/realtime/sessions?size={n * MIB}"))[0] for n in (1, 16)]
    assert statuses == [200, 413]


async def test_the_buffers_of_streamed_uploads_count_and_one_too_many_gets_a_429(proxy_servers, held):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    finish = asyncio.Event()

    async def upload():
        yield bytes(MIB)
        await finish.wait()

    async def answer(request):
        return JSONResponse(len(await request.body()))

    cell.answer = answer
    posts = [asyncio.create_task(gateway.json("POST", "/v1/images/edits", data=upload())) for _ in range(14)]
    assert (await with_timeout(next(asyncio.as_completed(posts))))[0] == 429
    finish.set()
    results = await with_timeout(asyncio.gather(*posts))
    assert (200, MIB) in results
    assert all(status == 429 or size == MIB for status, size in results)
    await held(most=0)
