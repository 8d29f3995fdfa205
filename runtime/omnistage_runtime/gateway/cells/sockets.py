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
from aiohttp import WSCloseCode, WSMsgType, web

from omnistage_api.cells.routes import Way
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import keys
from omnistage_runtime.gateway.cells import headers, ownership
from omnistage_runtime.gateway.cells.call import Call
from omnistage_runtime.gateway.cells.fleet import Cell, UntouchedError

# The same as upstream's server takes.
MAX_MESSAGE_BYTES = 16 << 20

_PING_SECONDS = 40
_MAX_REASON_BYTES = 123
_TOKEN = "resume_token"
_PROTOCOLS = "Sec-WebSocket-Protocol"
_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class Closing(NamedTuple):
    code: int
    reason: str = ""


class Resuming(NamedTuple):
    cell: Cell
    message: str


def check(call: Call) -> None:
    """A key is taken out of the subprotocols first, since aiohttp logs those that find no match."""
    offered = headers.items(call.request.headers, _PROTOCOLS)
    if call.keyed and any(each.startswith(keys.PROTOCOL_PREFIX) for each in offered):
        others = [each for each in offered if not each.startswith(keys.PROTOCOL_PREFIX)]
        cleaned = call.request.headers.copy()
        del cleaned[_PROTOCOLS]
        cleaned.extend({_PROTOCOLS: ", ".join(others)} if others else {})
        call.request, call.protocol = call.request.clone(headers=cleaned), next(iter(others), None)
    if not web.WebSocketResponse(protocols=offered).can_prepare(call.request):
        raise RequestError(f"{call.route.path} takes only WebSocket connections.")


async def forward(call: Call, cells: Iterable[Cell]) -> web.StreamResponse:
    async with _reach(call, cells) as (cell, head):
        protocol = head.protocol or call.protocol
        client = web.WebSocketResponse(
            protocols=[protocol] if protocol else [],
            autoclose=False,
            compress=False,
            heartbeat=_PING_SECONDS,
            max_msg_size=MAX_MESSAGE_BYTES,
        )
        await client.prepare(call.request)
        call.begun = True
        ending = await _converse(call, client, cell, head, may_resume=call.route.way is Way.DUPLEX)
    if isinstance(ending, Resuming):
        ending = await _resume(call, client, ending)
    await close(client, ending)
    return client


def _reach(
    call: Call, cells: Iterable[Cell]
) -> AbstractAsyncContextManager[tuple[Cell, aiohttp.ClientWebSocketResponse]]:
    @contextlib.asynccontextmanager
    async def dial(cell: Cell) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        try:
            head = await call.fleet.session.ws_connect(
                call.url(cell),
                headers=call.headers(),
                protocols=headers.items(call.request.headers, _PROTOCOLS),
                autoclose=False,
                max_msg_size=0,
            )
        except aiohttp.WSServerHandshakeError as error:
            status = error.status if error.status >= 400 else 502
            message = f"The cell {cell.name} refused this WebSocket."
            raise UntouchedError(message) if status == 503 else RequestError(message, status) from error
        try:
            yield head
        finally:
            await close(head, Closing(WSCloseCode.GOING_AWAY))

    return call.fleet.reach(cells, call.route.work, dial)


async def _resume(call: Call, client: Socket, resuming: Resuming) -> Closing:
    try:
        async with _reach(call, [resuming.cell]) as (cell, head):
            await _send(head, resuming.message)
            ending = await _converse(call, client, cell, head, may_resume=False)
    except RequestError as error:
        return _failure(call, error)
    assert isinstance(ending, Closing)
    return ending


async def _converse(
    call: Call, client: Socket, cell: Cell, head: Socket, may_resume: bool
) -> Closing | Resuming:
    """Relay until either side ends, and close the head's side likewise."""
    async with asyncio.TaskGroup() as tasks:
        up = tasks.create_task(_from_client(call, client, head, may_resume))
        down = tasks.create_task(_from_head(call, head, cell, client))
        up.add_done_callback(lambda _: down.cancel())
        down.add_done_callback(lambda _: up.cancel())
    ending = down.result() if up.cancelled() else up.result()
    if isinstance(ending, Closing):
        await close(head, ending)
    return ending


async def _from_client(call: Call, client: Socket, head: Socket, may_resume: bool) -> Closing | Resuming:
    message = await client.receive()
    if (
        may_resume
        and message.type is WSMsgType.TEXT
        and (resuming := await _resumption(call, client, message.data))
    ):
        return resuming
    while message.type in _DATA:
        await _send(head, message.data)
        message = await client.receive()
    return _closed(call, message) if message.type is WSMsgType.CLOSE else Closing(WSCloseCode.GOING_AWAY)


async def _from_head(call: Call, head: Socket, cell: Cell, client: Socket) -> Closing:
    duplex = call.route.way is Way.DUPLEX
    while (message := await head.receive()).type in _DATA:
        data = message.data
        if duplex and isinstance(data, str) and _TOKEN in data:
            data = ownership.claim(data.encode(), _TOKEN, cell).decode()
        await _send(client, data)
    # The second is how upstream's server says that it is stopping.
    if message.type is not WSMsgType.CLOSE or message.data == WSCloseCode.SERVICE_RESTART:
        return _failure(call, cell.lost())
    return _closed(call, message)


async def _resumption(call: Call, client: Socket, text: str) -> Resuming | Closing | None:
    try:
        event = msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return None
    if event.get("type") != "session.resume" or not isinstance(event.get(_TOKEN), str):
        return None
    try:
        event[_TOKEN], cell = ownership.resolve(event[_TOKEN], call.fleet)
    except RequestError as error:
        # Upstream's client stops trying at this code.
        detail = {"type": "invalid_request_error", "code": "session_resume_expired", "message": error.message}
        await _send(client, msgspec.json.encode({"type": "error", "error": detail}).decode())
        return _failure(call, error)
    return Resuming(cell, msgspec.json.encode(event).decode())


def _closed(call: Call, message: aiohttp.WSMessage) -> Closing:
    call.outcome = "failed" if message.data == WSCloseCode.INTERNAL_ERROR else "finished"
    return Closing(message.data or WSCloseCode.OK, message.extra or "")


def _failure(call: Call, error: RequestError) -> Closing:
    call.broke(error)
    return Closing(
        WSCloseCode.INTERNAL_ERROR if error.status >= 500 else WSCloseCode.POLICY_VIOLATION, error.message
    )


async def _send(socket: Socket, data: str | bytes) -> None:
    # If that side has gone, the task that reads from it learns how, and ends the conversation.
    with contextlib.suppress(ConnectionError):
        await (socket.send_str(data) if isinstance(data, str) else socket.send_bytes(data))


async def close(socket: Socket, closing: Closing) -> None:
    reason = closing.reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore").encode()
    await socket.close(code=closing.code, message=reason)
