"""Relays one WebSocket between a client and a cell: its messages, its subprotocol and its close frame.

A duplex session outlives its socket. The gateway adds the cell's name to the session's resume token. If the
first message on a new socket has such a token, the gateway connects that socket to the named cell.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

import aiohttp
import msgspec
from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType
from starlette import status
from starlette.requests import ClientDisconnect
from starlette.types import Message

from omnistage_api.contract.cell_routes import RoutingPolicy
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common import api_keys
from omnistage_runtime.gateway.http import response_writer, responses
from omnistage_runtime.gateway.http.response_writer import WebSocketClose
from omnistage_runtime.gateway.memory import buffers
from omnistage_runtime.gateway.proxy import retry, sticky_ids
from omnistage_runtime.gateway.proxy.pool import Cell, RequestNotStartedError
from omnistage_runtime.gateway.proxy.proxied_request import ProxiedRequest

_TOKEN_FIELD = "resume_token"
# A longer message is not parsed. It cannot be a request to resume, and parsing it would block the event loop.
_MAX_RESUME_CHARACTERS = 64 << 10
_DATA_TYPES = (WSMsgType.TEXT, WSMsgType.BINARY)


class SessionResume(NamedTuple):
    """A client's request to resume a session, and the cell that holds the session."""

    cell: Cell
    message: str


async def proxy(request: ProxiedRequest) -> None:
    """Connect to a cell, then accept the client, and relay until either side closes."""

    async def receive_as_http() -> Message:
        message = await request.receive()
        return {"type": message["type"].replace("websocket", "http")}

    await request.receive()
    async with responses.while_connected(receive_as_http):
        await request.pool.wait_for_cell()
    await retry.send_to_any_cell(request, lambda cells, _: _forward(request, cells), repeatable=True)


def _subprotocols(request: ProxiedRequest) -> list[str]:
    """Return the subprotocols that the client offers, without the one that holds its API key."""
    offered: list[str] = request.scope["subprotocols"]
    return [
        name for name in offered if not (request.has_api_keys and name.startswith(api_keys.PROTOCOL_PREFIX))
    ]


async def _forward(request: ProxiedRequest, cells: Iterable[Cell]) -> None:
    async with _connect(request, cells) as (cell, head):
        await _accept(request, head.protocol)
        ending = await _relay(request, cell, head, may_resume=request.route.policy is RoutingPolicy.DUPLEX)
    if isinstance(ending, SessionResume):
        ending = await _resume(request, ending)
    await _send_to_client(request, ending.message())


async def _accept(request: ProxiedRequest, chosen: str | None) -> None:
    offered = _subprotocols(request)
    if chosen is None and offered != request.scope["subprotocols"]:
        # A browser that offers subprotocols fails the connection unless the server selects one. This client
        # sent its API key as a subprotocol, so one of the others is selected.
        chosen = next(iter(offered), None)
    try:
        await request.send({"type": "websocket.accept", "subprotocol": chosen})
    except OSError:
        raise ClientDisconnect from None
    request.response_started = True


def _connect(
    request: ProxiedRequest, cells: Iterable[Cell]
) -> AbstractAsyncContextManager[tuple[Cell, ClientWebSocketResponse]]:
    @contextlib.asynccontextmanager
    async def dial(cell: Cell) -> AsyncIterator[ClientWebSocketResponse]:
        try:
            head = await request.pool.session.ws_connect(
                request.url(cell),
                headers=request.headers(),
                protocols=_subprotocols(request),
                autoclose=False,
                max_msg_size=0,
            )
        except aiohttp.WSServerHandshakeError as error:
            code = error.status if error.status >= 400 else 502
            message = f"The cell {cell.name} rejected this WebSocket."
            if code == 503:
                raise RequestNotStartedError(message) from error
            raise RequestError(message, code) from error
        try:
            yield head
        finally:
            await head.close(code=WSCloseCode.GOING_AWAY)

    return request.pool.connect(cells, request.route.work, dial)


async def _resume(request: ProxiedRequest, resume: SessionResume) -> WebSocketClose:
    try:
        async with _connect(request, [resume.cell]) as (cell, head):
            await _send_to_head(head, resume.message)
            ending = await _relay(request, cell, head, may_resume=False)
    except RequestError as error:
        return _record_failure(request, error)
    assert isinstance(ending, WebSocketClose)
    return ending


async def _relay(
    request: ProxiedRequest, cell: Cell, head: ClientWebSocketResponse, may_resume: bool
) -> WebSocketClose | SessionResume:
    """Relay until either side ends, and then close the head's side in the same way."""
    async with asyncio.TaskGroup() as tasks:
        from_client = tasks.create_task(_from_client(request, head, may_resume))
        from_head = tasks.create_task(_from_head(request, head, cell))
        from_client.add_done_callback(lambda _: from_head.cancel())
        from_head.add_done_callback(lambda _: from_client.cancel())
    ending = from_head.result() if from_client.cancelled() else from_client.result()
    if isinstance(ending, WebSocketClose):
        await head.close(code=ending.code, message=ending.short_reason().encode())
    return ending


async def _from_client(
    request: ProxiedRequest, head: ClientWebSocketResponse, may_resume: bool
) -> WebSocketClose | SessionResume:
    message = await request.receive()
    if may_resume and message.get("text"):
        resume = await _parse_resume(request, message["text"])
        if resume:
            return resume
    while message["type"] == "websocket.receive":
        text = message.get("text")
        await _send_to_head(head, message["bytes"] if text is None else text)
        # An idle socket must not keep its last message.
        del message, text
        message = await request.receive()
    # Only a close frame has a reason, though that may be empty.
    if "reason" not in message:
        return WebSocketClose(WSCloseCode.GOING_AWAY)
    return _record_close(request, message["code"], message["reason"])


async def _from_head(request: ProxiedRequest, head: ClientWebSocketResponse, cell: Cell) -> WebSocketClose:
    is_duplex = request.route.policy is RoutingPolicy.DUPLEX
    counted = buffers.CountedBuffer(buffers.MESSAGE_COPIES)
    while (message := await head.receive()).type in _DATA_TYPES:
        data = message.data
        try:
            counted.resize(len(data))
        except RequestError as error:
            return _record_failure(request, error)
        if is_duplex and isinstance(data, str) and _TOKEN_FIELD in data:
            data = sticky_ids.rewrite_id(data.encode(), _TOKEN_FIELD, cell).decode()
        await _send_to_client(request, _data_message(data))
        del message, data
        counted.resize(0)
    # vLLM-Omni's server closes with SERVICE_RESTART when it is stopping.
    if message.type is not WSMsgType.CLOSE or message.data == WSCloseCode.SERVICE_RESTART:
        return _record_failure(request, cell.lost_error())
    return _record_close(request, message.data, message.extra)


async def _parse_resume(request: ProxiedRequest, text: str) -> SessionResume | WebSocketClose | None:
    """Return None unless the message resumes a session. If its cell is gone, return a close frame."""
    if len(text) > _MAX_RESUME_CHARACTERS:
        return None
    try:
        event = msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return None
    if event.get("type") != "session.resume" or not isinstance(event.get(_TOKEN_FIELD), str):
        return None
    try:
        event[_TOKEN_FIELD], cell = sticky_ids.resolve(event[_TOKEN_FIELD], request.pool)
    except RequestError as error:
        # vLLM-Omni's client stops retrying when it gets this code.
        detail = {"type": "invalid_request_error", "code": "session_resume_expired", "message": error.message}
        expired = msgspec.json.encode({"type": "error", "error": detail}).decode()
        await _send_to_client(request, _data_message(expired))
        return _record_failure(request, error)
    return SessionResume(cell, msgspec.json.encode(event).decode())


def _record_close(request: ProxiedRequest, code: int, reason: str | None) -> WebSocketClose:
    """Record the outcome for a close frame from one side, and return the frame for the other side."""
    request.outcome = "failed" if code == WSCloseCode.INTERNAL_ERROR else "finished"
    # These are how aiohttp and ASGI report a close frame with no code.
    if code in (0, status.WS_1005_NO_STATUS_RCVD):
        code = WSCloseCode.OK
    return WebSocketClose(code, reason or "")


def _record_failure(request: ProxiedRequest, error: RequestError) -> WebSocketClose:
    """Record an error, and return the close frame that reports it."""
    request.record_failure(error)
    return WebSocketClose(response_writer.close_code(error), error.message)


def _data_message(data: str | bytes) -> Message:
    return {"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data}


async def _send_to_client(request: ProxiedRequest, message: Message) -> None:
    """Send a message. If the client has disconnected, the task that reads from it ends the relay."""
    # uvicorn raises RuntimeError once it has closed the socket itself, for a bad frame or a missed ping.
    with contextlib.suppress(OSError, RuntimeError):
        await request.send(message)


async def _send_to_head(head: ClientWebSocketResponse, data: str | bytes) -> None:
    """Send a message. If the head has disconnected, the task that reads from it ends the relay."""
    with contextlib.suppress(ConnectionError):
        await (head.send_str(data) if isinstance(data, str) else head.send_bytes(data))
