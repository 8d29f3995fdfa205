"""The HTTP server under both gateways, on the event loop of a pod and on that of `omnistage run`."""

import asyncio
import contextlib
import functools
import json
import socket
import tracemalloc

import aiohttp
import pytest
import uvloop
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute

from omnistage_runtime.gateway.http import client_connection, http_server, listeners
from omnistage_runtime.gateway.observability import request_context
from tests.support.runtime.waits import until, with_timeout

HOST = "127.0.0.1"
MIB = 1 << 20
SMALL = b"GET /small HTTP/1.1\r\nHost: x\r\n\r\n"
LARGE = b"GET /large HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
LARGE_BODY = bytes(range(256)) * (32 * MIB // 256)


def on_both_loops(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(test(**arguments))
        uvloop.run(test(**arguments))

    return run


def rejected(*headers):
    return "\r\n".join(["POST /rejected HTTP/1.1", "Host: x", *headers, "\r\n"]).encode()


async def echo(websocket):
    await websocket.accept()
    async for message in websocket.iter_bytes():
        await websocket.send_bytes(message)


class Served:
    """A server with a few routes, and the connections of its clients."""

    def __init__(self):
        self.in_flight = 0
        self.contexts = []
        self._app = Starlette(
            routes=[
                Route("/small", PlainTextResponse("whole")),
                Route("/large", Response(LARGE_BODY)),
                Route("/rejected", PlainTextResponse("rejected", 413)),
                WebSocketRoute("/echo", echo),
            ]
        )
        self.server = http_server.HttpServer(self._count)
        self._clients = contextlib.ExitStack()

    async def __aenter__(self):
        listener = listeners.listen(0, HOST)
        self.address = listener.getsockname()
        await self.server.start(listener)
        return self

    async def __aexit__(self, *_):
        self._clients.close()
        await self.server.close(0)

    async def _count(self, scope, receive, send):
        self.in_flight += 1
        try:
            with request_context.recording("id", "GET", {}) as context:
                self.contexts.append(context)
                await self._app(scope, receive, send)
        finally:
            self.in_flight -= 1

    def connect(self, request):
        client = self._clients.enter_context(socket.create_connection(self.address))
        client.sendall(request)
        client.setblocking(False)
        return client

    async def has_connections(self, count):
        await until(lambda: self.server.connection_count() == count)


async def read(client, end=None):
    """Return what arrives, up to `end` or else to the end of the stream."""
    data = bytearray()
    while not (end and data.endswith(end)):
        piece = await with_timeout(asyncio.get_running_loop().sock_recv(client, MIB))
        if not piece:
            break
        data += piece
    return data


async def write(client, data):
    await with_timeout(asyncio.get_running_loop().sock_sendall(client, data))


@on_both_loops
async def test_a_client_that_has_stopped_sending_gets_its_response():
    async with Served() as served:
        client = served.connect(SMALL)
        client.shutdown(socket.SHUT_WR)
        response = await read(client)
    assert response.endswith(b"\r\n\r\nwhole")
    assert b"\r\ndate: " in response


@on_both_loops
async def test_a_small_unread_body_is_skipped_and_its_connection_is_kept():
    async with Served() as served:
        client = served.connect(rejected("Content-Length: 4"))
        assert b"close" not in await read(client, b"rejected")
        await write(client, b"body" + SMALL)
        assert b" 200 " in await read(client, b"whole")


@pytest.mark.parametrize(
    "headers",
    [
        [f"Content-Length: {MIB}"],
        ["Transfer-Encoding: chunked"],
        ["Content-Length: 4", "Expect: 100-continue"],
    ],
    ids=["large", "chunked", "expected"],
)
@on_both_loops
async def test_any_other_unread_body_ends_its_connection(headers):
    async with Served() as served:
        response = await read(served.connect(rejected(*headers)))
    assert response.startswith(b"HTTP/1.1 413 ")
    assert b"connection: close" in response


@on_both_loops
async def test_what_is_discarded_takes_no_memory():
    piece = bytes(MIB)
    async with Served() as served:
        tracemalloc.start()
        try:
            client = served.connect(rejected(f"Content-Length: {64 * MIB}"))
            for _ in range(64):
                await write(client, piece)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert (await read(client)).endswith(b"rejected")
        client.close()
        await served.has_connections(0)
    assert peak < 8 * MIB


@on_both_loops
async def test_discarding_ends_in_time_though_the_client_continues(monkeypatch):
    monkeypatch.setattr(client_connection, "LINGER_SECONDS", 0.1)

    async def upload(client):
        while True:
            await write(client, b"x")
            await asyncio.sleep(0.01)

    async with Served() as served:
        with pytest.raises(ConnectionError):
            await with_timeout(upload(served.connect(rejected(f"Content-Length: {MIB}"))))


@on_both_loops
async def test_beyond_the_limit_of_lingering_connections_the_oldest_is_closed(monkeypatch):
    monkeypatch.setattr(client_connection, "MAX_LINGERING", 2)
    async with Served() as served:
        for _ in range(5):
            newest = served.connect(rejected(f"Content-Length: {len(LARGE_BODY)}"))
            await read(newest)
        await served.has_connections(2)
        await write(newest, LARGE_BODY)


@pytest.mark.parametrize(
    "headers", [["Content-Length: many"], ["A: b"] * http_server.MAX_HEADERS], ids=["malformed", "too-many"]
)
@on_both_loops
async def test_a_request_with_bad_headers_gets_its_400_while_it_uploads(headers):
    async with Served() as served:
        client = served.connect(rejected(*headers, f"Content-Length: {len(LARGE_BODY)}"))
        await write(client, LARGE_BODY)
        head, _, body = (await read(client)).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400 ")
    assert "not valid HTTP" in json.loads(body)["error"]["message"]


@on_both_loops
async def test_a_request_is_in_flight_until_its_client_has_taken_a_large_response():
    async with Served() as served:
        client = served.connect(LARGE)
        await read(served.connect(SMALL), b"whole")
        assert served.in_flight == 1
        assert (await read(client)).partition(b"\r\n\r\n")[2] == LARGE_BODY


@on_both_loops
async def test_only_a_client_that_lacks_part_of_a_whole_response_is_recorded_as_disconnected():
    async with Served() as served:
        await read(served.connect(LARGE))
        leaving = served.connect(LARGE)
        await until(lambda: len(served.contexts) == 2)
        leaving.close()
        await until(lambda: served.in_flight == 0)
    assert [context.disconnected for context in served.contexts] == [False, True]


@on_both_loops
async def test_beyond_the_limit_of_idle_connections_the_oldest_is_closed(monkeypatch):
    monkeypatch.setattr(http_server, "SPARE_IDLE_CONNECTIONS", 2)
    async with Served() as served:
        busy = served.connect(LARGE)
        await until(lambda: served.in_flight)
        kept_alive = served.connect(SMALL)
        await read(kept_alive, b"whole")
        silent = served.connect(b"")
        await served.has_connections(3)
        newest = [served.connect(SMALL[:10]) for _ in range(2)]
        assert await read(kept_alive) == await read(silent) == b""
        for client in newest:
            await write(client, SMALL[10:])
            assert b" 200 " in await read(client, b"whole")
        assert (await read(busy)).endswith(LARGE_BODY)


@on_both_loops
async def test_a_client_that_reads_nothing_is_dropped_and_a_slow_one_is_not(monkeypatch):
    monkeypatch.setattr(listeners, "UNRESPONSIVE_CLIENT_SECONDS", 1)
    async with Served() as served:
        served.connect(LARGE)
        slow = served.connect(LARGE)
        await until(lambda: served.in_flight == 2)
        for _ in range(30):
            await asyncio.sleep(0.05)
            await with_timeout(asyncio.get_running_loop().sock_recv(slow, 256 << 10))
        assert (await read(slow)).endswith(LARGE_BODY[-256:])
        await served.has_connections(0)
        await until(lambda: served.in_flight == 0)


@on_both_loops
async def test_a_websocket_may_outlast_the_time_for_a_request_s_headers(monkeypatch):
    monkeypatch.setattr(client_connection, "KEEP_ALIVE_SECONDS", 0.3)
    async with Served() as served, aiohttp.ClientSession() as session:
        websocket = await session.ws_connect("http://{}:{}/echo".format(*served.address))
        assert await read(served.connect(b"")) == b""
        await websocket.send_bytes(bytes(MIB))
        assert await with_timeout(websocket.receive_bytes()) == bytes(MIB)
        await websocket.close()
        await served.has_connections(0)


@on_both_loops
async def test_closing_finishes_a_response_and_waits_for_no_idle_or_lingering_connection():
    async with Served() as served:
        await read(served.connect(SMALL), b"whole")
        await read(served.connect(rejected(f"Content-Length: {MIB}")))
        downloading = served.connect(LARGE.replace(b"close", b"keep-alive"))
        await until(lambda: served.in_flight)
        closing = asyncio.create_task(served.server.close(3600))
        assert (await read(downloading)).endswith(LARGE_BODY)
        await with_timeout(closing)


@on_both_loops
async def test_a_request_that_outlasts_the_close_is_cancelled_with_no_traceback(caplog):
    async with Served() as served:
        served.connect(LARGE)
        await until(lambda: served.in_flight)
        await served.server.close(0)
        assert served.in_flight == 0
    assert "Traceback" not in caplog.text
