"""WebSockets through the gateway."""

import asyncio

import aiohttp
import pytest
import websockets
from aiohttp import WSMsgType

from tests.support.runtime.waits import TIMEOUT_SECONDS, until, with_timeout

SPEECH = "/v1/audio/speech/stream"


async def connect(gateway, cell, path=SPEECH, **options):
    return await gateway.http.ws_connect(path, max_msg_size=0, **options), await with_timeout(
        cell.sockets.get()
    )


async def test_text_binary_query_headers_and_subprotocol_pass(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    options = {"protocols": ["one", "two"], "headers": {"Authorization": "Bearer key"}, "compress": 15}
    client, head = await connect(gateway, cell, "/v1/realtime?model=org%2Fomni&duplex=0", **options)
    assert (head.url.path, dict(head.query_params)) == ("/v1/realtime", {"model": "org/omni", "duplex": "0"})
    assert (client.protocol, head.headers["Authorization"]) == ("two", "Bearer key")
    large = bytes(5 << 20)
    await client.send_str("声")
    await client.send_bytes(large)
    assert (await with_timeout(head.receive_text()), await with_timeout(head.receive_bytes())) == (
        "声",
        large,
    )
    await head.send_text("声")
    await head.send_bytes(large)
    assert (await with_timeout(client.receive_str()), await with_timeout(client.receive_bytes())) == (
        "声",
        large,
    )


async def test_the_heads_close_comes_after_its_last_message_with_its_code_and_reason(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    client, head = await connect(gateway, cell)
    await head.send_text("last")
    await head.close(4001, "enough")
    assert await with_timeout(client.receive_str()) == "last"
    assert await with_timeout(client.receive()) == (WSMsgType.CLOSE, 4001, "enough")


async def test_the_clients_close_reaches_the_head_with_its_code_and_reason(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    client, head = await connect(gateway, cell)
    await with_timeout(client.close(code=4002, message=b"bye"))
    assert await with_timeout(head.receive()) == {
        "type": "websocket.disconnect",
        "code": 4002,
        "reason": "bye",
    }
    assert client.close_code == 4002


async def test_a_client_that_vanishes_ends_the_heads_socket(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    _, head = await connect(gateway, cell)
    await gateway.http.close()
    assert (await with_timeout(head.receive()))["code"] == 1001


async def test_a_close_with_no_code_as_a_browser_sends_is_a_normal_one(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    async with websockets.connect(gateway.url.replace("http", "ws") + SPEECH, proxy=None) as client:
        head = await with_timeout(cell.sockets.get())
        await client.close(code=None)
    assert (await with_timeout(head.receive()))["code"] == 1000


async def test_a_client_that_disconnects_while_it_waits_for_a_cell_no_longer_wakes_one(proxy_servers):
    gateway = proxy_servers.gateway(wake_seconds=10 * TIMEOUT_SECONDS)
    gateway.pool.update([], asleep=True)

    async def open_requests():
        async with aiohttp.request("GET", f"{gateway.monitor}/load") as response:
            return (await response.json())["open"]

    async def is_idle():
        return not await open_requests()

    connecting = asyncio.ensure_future(gateway.http.ws_connect(SPEECH))
    await until(open_requests)
    connecting.cancel()
    await until(is_idle)


@pytest.mark.parametrize("sender", ["client", "cell"])
async def test_messages_are_read_only_as_fast_as_the_other_side_takes_them(proxy_servers, sender):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    client, head = await connect(gateway, cell)
    source, sink = (client, head) if sender == "client" else (head, client)
    count, sent, ahead = 1600, 0, []

    async def send():
        nonlocal sent
        while sent < count:
            # Older versions of the stand-in's own server would buffer without limit.
            if not cell.unsent_bytes():
                await source.send_bytes(bytes(64 << 10))
                sent += 1
            await asyncio.sleep(0)

    sending = asyncio.create_task(send())
    for received in range(count):
        await with_timeout(sink.receive_bytes())
        ahead.append(sent - received)
        for _ in range(10):
            await asyncio.sleep(0)
    await sending
    # The kernel's socket buffers hold the rest.
    assert max(ahead) < count / 2


@pytest.mark.parametrize("how", ["dies", "leaves", "stops"])
async def test_a_lost_cell_closes_its_sockets_with_a_reason(proxy_servers, how):
    a, b = await proxy_servers.cell("a" * 63), await proxy_servers.cell("b")
    gateway = proxy_servers.gateway(a, b)
    (doomed, stopping), (client, head) = await connect(gateway, a), await connect(gateway, b)
    if how == "stops":
        await stopping.close(1012)
    else:
        a.die() if how == "dies" else gateway.set_heads(b)
    kind, code, reason = await with_timeout(doomed.receive())
    assert (kind, code) == (WSMsgType.CLOSE, 1011)
    assert f"The cell {a.name} stopped, or ended" in reason
    await head.send_text("fine")
    assert await with_timeout(client.receive_str()) == "fine"


async def test_a_handshake_skips_a_dead_cell_and_fails_with_an_http_status(proxy_servers):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")
    a.stop_listening()
    await connect(gateway := proxy_servers.gateway(a, b), b)
    assert (await gateway.json("GET", SPEECH))[0] == 400
    for cells, path, status in (
        ([b], f"{SPEECH}?forbid", 403),
        ([b], "/v1/omni/sleep", 404),
        ([], SPEECH, 503),
    ):
        with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
            await gateway.set_heads(*cells).http.ws_connect(path)
        assert caught.value.status == status


async def test_a_duplex_session_resumes_in_its_cell_through_another_gateway(proxy_servers):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")
    client, head = await connect(proxy_servers.gateway(a), a, "/v1/duplex")
    await head.send_json({"type": "session.created", "resume_token": "first"})
    resume = {"type": "session.resume", "resume_token": (await client.receive_json())["resume_token"]}

    other = proxy_servers.gateway(a.head._replace(own_revision=False, ready=False), b)
    client, passed_over = await connect(other, b, "/v1/realtime?autostart=0")
    await client.send_json(resume)
    head = await with_timeout(a.sockets.get())
    assert await with_timeout(head.receive_json()) == resume | {"resume_token": "first"}
    assert (await with_timeout(passed_over.receive()))["type"] == "websocket.disconnect"
    await head.send_json({"type": "session.resumed", "resume_token": "second"})
    assert (await with_timeout(client.receive_json()))["resume_token"] == "second.a"
    await client.send_str("more")
    assert await with_timeout(head.receive_text()) == "more"

    client, _ = await connect(other.set_heads(b), b, "/v1/duplex")
    await client.send_json(resume)
    assert (await with_timeout(client.receive_json()))["error"]["code"] == "session_resume_expired"
    assert "The cell a is gone" in (await with_timeout(client.receive())).extra
