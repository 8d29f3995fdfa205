"""Serves an ASGI application on a listening socket, with uvicorn's HTTP and WebSocket protocols.

This is the only module that imports uvicorn. `uvicorn.Server` is not used, because it takes over the signals
and cannot stop listening without closing idle connections. `_H11Protocol` holds all that uvicorn does not
document, and is the reason for the cap on its version.

The parser is always h11. By default, uvicorn uses httptools if that is installed, and httptools puts
no bound on a request's headers.
"""

import asyncio
import contextlib
import email.utils
import functools
import socket
import uuid
from collections.abc import Callable

import h11
import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import client_connection, listeners, responses
from omnistage_runtime.gateway.http.acceptor import Acceptor
from omnistage_runtime.gateway.http.client_connection import ClientConnection, ClientConnections
from omnistage_runtime.gateway.observability import request_context

MAX_HEAD_BYTES = 64 << 10
MAX_HEADERS = 200
MAX_WEBSOCKET_MESSAGE_BYTES = 16 << 20
SPARE_IDLE_CONNECTIONS = 2048
"""How many connections may be idle, in addition to one for each of the app's `max_requests`."""

_PING_SECONDS = 40
_POLL_SECONDS = 0.01
# An unread body of up to this size is skipped, and its connection is kept for the next request.
_MAX_SKIPPED_BYTES = 64 << 10
_WRITE_BYTES = 128 << 10
_CONNECTION = "connection"


class HttpServer:
    """An HTTP/1.1 and WebSocket server that its owner starts and stops."""

    _listening: Acceptor

    def __init__(self, app: ASGIApp, max_requests: int = 0) -> None:
        self._app = app
        self._connections = ClientConnections(max_idle=max_requests + SPARE_IDLE_CONNECTIONS)
        self._requests: set[asyncio.Task[object]] = set()
        self._config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            http="h11",
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            ws="websockets-sansio",
            ws_max_size=MAX_WEBSOCKET_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            ws_ping_interval=_PING_SECONDS,
            ws_ping_timeout=listeners.UNRESPONSIVE_CLIENT_SECONDS - _PING_SECONDS,
            lifespan="off",
            log_config=None,
            access_log=False,
            # Otherwise a request may inherit the context variables of the last one on its connection.
            reset_contextvars=True,
            timeout_keep_alive=client_connection.KEEP_ALIVE_SECONDS,
        )
        self._config.load()

    async def start(self, listener: socket.socket) -> None:
        # Accepted connections inherit TCP_NODELAY. asyncio would set it only if the listener had been created
        # with an explicit protocol number.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._listening = Acceptor(listener, self._accept)

    def stop_listening(self) -> None:
        self._listening.close()

    def connection_count(self) -> int:
        return len(self._connections.open)

    async def close(self, seconds: float) -> None:
        """Close each connection once its response is sent, and abort those that are left after `seconds`."""
        self.stop_listening()
        self._connections.shutting_down = True
        for connection in list(self._connections.open):
            connection.shut_down()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._connections.open or self._requests:  # noqa: ASYNC110
                        await asyncio.sleep(_POLL_SECONDS)
        finally:
            for connection in list(self._connections.open):
                connection.abort()
            for request in self._requests:
                request.cancel()
        if self._requests:
            await asyncio.wait(self._requests)

    def _accept(self) -> ClientConnection:
        return ClientConnection(self._connections, lambda connection: _H11Protocol(self._config, connection))

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        task = asyncio.current_task()
        assert task
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)
        try:
            await self._call_app(scope, receive, send)
        except asyncio.CancelledError:
            # uvicorn would log the cancellation by `close` as a bug, with a traceback.
            if not self._connections.shutting_down:
                raise

    async def _call_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: ClientConnection = scope["state"][_CONNECTION]
        connection.begin_request()
        if scope["type"] == "http":
            cycle = _RequestCycle(connection, Headers(scope=scope), receive, send)
            app = self._app if len(scope["headers"]) <= MAX_HEADERS else _invalid_request_response()
            await app(scope, cycle.receive, cycle.send)
        else:
            connection.expects_input = True
            await self._app(scope, receive, functools.partial(_send_websocket, connection, send))
            connection.end_request()


async def _send_websocket(connection: ClientConnection, send: Send, message: Message) -> None:
    """Send a WebSocket message, and work around two faults of uvicorn 0.52.

    uvicorn does not wait for a slow client, so this function does. uvicorn also adds a second Content-Length
    to a rejected handshake, so the app's own is removed.
    """
    if message["type"] == "websocket.http.response.start":
        del MutableHeaders(scope=message)["Content-Length"]
    await connection.wait_until_writable()
    await send(message)


def filter_input(scope: Scope, admit: Callable[[int], bool]) -> None:
    """Call `admit` with the size of each read from the socket.

    Once `admit` returns False, the client's input is discarded until the app returns.
    """
    scope["state"][_CONNECTION].input_filter = admit


def reset(scope: Scope) -> None:
    """Reset a request's connection. In HTTP/1.0, a plain close would look like the end of the body."""
    scope["state"][_CONNECTION].reset()


def _invalid_request_response() -> Response:
    limits = f"{MAX_HEADERS} headers or {MAX_HEAD_BYTES >> 10} KiB of them"
    response = responses.error_response(RequestError(f"The request is not valid HTTP, or has over {limits}."))
    response.headers.update({responses.REQUEST_ID: uuid.uuid4().hex, "Connection": "close"})
    return response


class _RequestCycle:
    """The `receive` and `send` of one HTTP request, which report its progress to its connection."""

    def __init__(self, connection: ClientConnection, headers: Headers, receive: Receive, send: Send) -> None:
        self._connection = connection
        self._receive = receive
        self._send = send
        chunked = "transfer-encoding" in headers
        length = int(headers.get("content-length", 0))
        connection.expects_input = chunked or length > 0
        # With `Expect: 100-continue`, the bytes that follow an error response may be the body or the next
        # request. So the body cannot be skipped safely.
        self._can_skip_body = not chunked and length <= _MAX_SKIPPED_BYTES and "expect" not in headers

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.request" and not message.get("more_body"):
            self._connection.expects_input = False
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._send_head(message)
        else:
            await self._send_body(message.get("body", b""), message.get("more_body", False))

    async def _send_head(self, message: Message) -> None:
        headers = MutableHeaders(raw=list(message.get("headers", ())))
        headers.setdefault("Date", email.utils.formatdate(usegmt=True))
        if self._connection.expects_input and not self._can_skip_body:
            headers["Connection"] = "close"
        await self._send({**message, "headers": headers.raw})

    async def _send_body(self, body: bytes, more: bool) -> None:
        """Send a large body in pieces, with backpressure, so the write buffer never holds all of it."""
        start = 0
        while len(body) - start > _WRITE_BYTES and not self._connection.is_closing():
            piece = body[start : start + _WRITE_BYTES]
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
            start += _WRITE_BYTES
        await self._connection.wait_until_writable()
        # uvicorn silently drops what is sent to a client that has disconnected.
        if body and self._connection.is_closing():
            request_context.record_disconnect()
        await self._send({"type": "http.response.body", "body": body[start:], "more_body": more})
        if not more:
            self._connection.end_request()


class _H11Protocol(H11Protocol):
    """uvicorn's HTTP protocol, with an error in OpenAI's format for a request that is not valid HTTP."""

    def __init__(self, config: uvicorn.Config, connection: ClientConnection) -> None:
        super().__init__(config, ServerState(), {_CONNECTION: connection})
        self._client_connection = connection

    def send_400_response(self, msg: str) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            response = _invalid_request_response()
            head = h11.Response(status_code=400, reason="Bad Request", headers=response.raw_headers)
            self._client_connection.write((self.conn.send(head) or b"") + response.body)
        self._client_connection.expects_input = True
        self._client_connection.close()
