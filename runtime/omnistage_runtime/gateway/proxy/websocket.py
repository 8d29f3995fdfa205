"""Passes one WebSocket between a client and a cell: its messages, its subprotocol and the way it closes.

A duplex session outlives its socket. Its resume token is made to name the cell, and a socket whose first
message presents such a token is moved there.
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

_TOKEN = "resume_token"
# A longer message is not parsed: it cannot be a resumption, and would hold up the event loop.
_MAX_RESUME_CHARACTERS = 64 << 10
_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)


class SessionResume(NamedTuple):
    """A client's request to resume a session, and the cell that holds the session."""

    cell: Cell
    message: str


async def proxy(call: ProxiedRequest) -> None:
    """Connect to a cell, then accept the client, and relay until either side closes."""

    async def receive_as_http() -> Message:
        message = await call.receive()
        return {"type": message["type"].replace("websocket", "http")}

    await call.receive()
    async with responses.while_connected(receive_as_http):
        await call.pool.wait_for_cell()
    await retry.send_to_any_cell(call, lambda cells, _: _forward(call, cells), repeatable=True)


def _subprotocols(call: ProxiedRequest) -> list[str]:
    """Those that the client offers, less the one that carries its key for the gateway."""
    offered: list[str] = call.scope["subprotocols"]
    return [name for name in offered if not (call.has_api_keys and name.startswith(api_keys.PROTOCOL_PREFIX))]


async def _forward(call: ProxiedRequest, cells: Iterable[Cell]) -> None:
    async with _connect(call, cells) as (cell, head):
        await _accept(call, head.protocol)
        ending = await _relay(call, cell, head, may_resume=call.route.policy is RoutingPolicy.DUPLEX)
    if isinstance(ending, SessionResume):
        ending = await _resume(call, ending)
    await _send_to_client(call, ending.message())


async def _accept(call: ProxiedRequest, chosen: str | None) -> None:
    offered = _subprotocols(call)
    if chosen is None and offered != call.scope["subprotocols"]:
        # A browser that sent its key as a subprotocol must be given one.
        chosen = next(iter(offered), None)
    try:
        await call.send({"type": "websocket.accept", "subprotocol": chosen})
    except OSError:
        raise ClientDisconnect from None
    call.response_started = True


def _connect(
    call: ProxiedRequest, cells: Iterable[Cell]
) -> AbstractAsyncContextManager[tuple[Cell, ClientWebSocketResponse]]:
    @contextlib.asynccontextmanager
    async def dial(cell: Cell) -> AsyncIterator[ClientWebSocketResponse]:
        try:
            head = await call.pool.session.ws_connect(
                call.url(cell),
                headers=call.headers(),
                protocols=_subprotocols(call),
                autoclose=False,
                max_msg_size=0,
            )
        except aiohttp.WSServerHandshakeError as error:
            code = error.status if error.status >= 400 else 502
            message = f"The cell {cell.name} refused this WebSocket."
            raise RequestNotStartedError(message) if code == 503 else RequestError(message, code) from error
        try:
            yield head
        finally:
            await head.close(code=WSCloseCode.GOING_AWAY)

    return call.pool.connect(cells, call.route.work, dial)


async def _resume(call: ProxiedRequest, resume: SessionResume) -> WebSocketClose:
    try:
        async with _connect(call, [resume.cell]) as (cell, head):
            await _send_to_head(head, resume.message)
            ending = await _relay(call, cell, head, may_resume=False)
    except RequestError as error:
        return _failure(call, error)
    assert isinstance(ending, WebSocketClose)
    return ending


async def _relay(
    call: ProxiedRequest, cell: Cell, head: ClientWebSocketResponse, may_resume: bool
) -> WebSocketClose | SessionResume:
    """Relay until either side ends, and close the head's side likewise."""
    async with asyncio.TaskGroup() as tasks:
        up = tasks.create_task(_from_client(call, head, may_resume))
        down = tasks.create_task(_from_head(call, head, cell))
        up.add_done_callback(lambda _: down.cancel())
        down.add_done_callback(lambda _: up.cancel())
    ending = down.result() if up.cancelled() else up.result()
    if isinstance(ending, WebSocketClose):
        await head.close(code=ending.code, message=ending.short_reason().encode())
    return ending


async def _from_client(
    call: ProxiedRequest, head: ClientWebSocketResponse, may_resume: bool
) -> WebSocketClose | SessionResume:
    message = await call.receive()
    if may_resume and message.get("text") and (resume := await _resumption(call, message["text"])):
        return resume
    while message["type"] == "websocket.receive":
        text = message.get("text")
        await _send_to_head(head, message["bytes"] if text is None else text)
        # An idle socket must not keep its last message.
        del message, text
        message = await call.receive()
    # Only a close frame has a reason, though that may be empty.
    if "reason" not in message:
        return WebSocketClose(WSCloseCode.GOING_AWAY)
    return _closed(call, message["code"], message["reason"])


async def _from_head(call: ProxiedRequest, head: ClientWebSocketResponse, cell: Cell) -> WebSocketClose:
    duplex = call.route.policy is RoutingPolicy.DUPLEX
    counted = buffers.CountedBuffer(buffers.MESSAGE_COPIES)
    while (message := await head.receive()).type in _DATA:
        data = message.data
        try:
            counted.resize(len(data))
        except RequestError as error:
            return _failure(call, error)
        if duplex and isinstance(data, str) and _TOKEN in data:
            data = sticky_ids.rewrite_id(data.encode(), _TOKEN, cell).decode()
        await _send_to_client(call, _data_message(data))
        del message, data
        counted.resize(0)
    # The second is how upstream's server says that it is stopping.
    if message.type is not WSMsgType.CLOSE or message.data == WSCloseCode.SERVICE_RESTART:
        return _failure(call, cell.lost_error())
    return _closed(call, message.data, message.extra)


async def _resumption(call: ProxiedRequest, text: str) -> SessionResume | WebSocketClose | None:
    if len(text) > _MAX_RESUME_CHARACTERS:
        return None
    try:
        event = msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return None
    if event.get("type") != "session.resume" or not isinstance(event.get(_TOKEN), str):
        return None
    try:
        event[_TOKEN], cell = sticky_ids.resolve(event[_TOKEN], call.pool)
    except RequestError as error:
        # Upstream's client stops trying at this code.
        detail = {"type": "invalid_request_error", "code": "session_resume_expired", "message": error.message}
        expired = msgspec.json.encode({"type": "error", "error": detail}).decode()
        await _send_to_client(call, _data_message(expired))
        return _failure(call, error)
    return SessionResume(cell, msgspec.json.encode(event).decode())


def _closed(call: ProxiedRequest, code: int, reason: str | None) -> WebSocketClose:
    call.outcome = "failed" if code == WSCloseCode.INTERNAL_ERROR else "finished"
    # These are how aiohttp and ASGI report a close frame with no code.
    if code in (0, status.WS_1005_NO_STATUS_RCVD):
        code = WSCloseCode.OK
    return WebSocketClose(code, reason or "")


def _failure(call: ProxiedRequest, error: RequestError) -> WebSocketClose:
    call.record_failure(error)
    return WebSocketClose(response_writer.close_code(error), error.message)


def _data_message(data: str | bytes) -> Message:
    return {"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data}


async def _send_to_client(call: ProxiedRequest, message: Message) -> None:
    """If the client has gone, the task that reads from it learns how, and ends the relay."""
    # uvicorn raises the second once it has closed the socket itself, for a bad frame or a missed ping.
    with contextlib.suppress(OSError, RuntimeError):
        await call.send(message)


async def _send_to_head(head: ClientWebSocketResponse, data: str | bytes) -> None:
    """If the head has gone, the task that reads from it learns how, and ends the relay."""
    with contextlib.suppress(ConnectionError):
        await (head.send_str(data) if isinstance(data, str) else head.send_bytes(data))
