"""Passes one HTTP exchange between a client and a cell, piece by piece in both directions.

The status line waits for the answer's first bytes, so that an early loss is a proper HTTP error. A later one
is an error event or a reset connection, never a clean, short result. A client that leaves cancels the
handler, which closes the connection to the head, and that is upstream's signal to abort.
"""

import contextlib
import socket
import struct
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager

import aiohttp
from aiohttp import web

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import replies
from omnistage_runtime.gateway.cells import connections, headers, ownership
from omnistage_runtime.gateway.cells.call import Call
from omnistage_runtime.gateway.cells.fleet import Cell, CellError

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_EVENT_END = b"\n\n"


async def forward(call: Call, cells: Iterable[Cell]) -> web.StreamResponse:
    async with ask(call, cells, await _body(call.request)) as (cell, answer):
        return await deliver(call, cell, answer)


async def _body(request: web.Request) -> bytes | AsyncIterator[bytes] | None:
    """A small body whole, to leave in one packet with the headers. A large one at the head's pace."""
    if not request.body_exists:
        return None
    if request.content_length is not None and request.content_length <= connections.BUFFER_BYTES:
        return await request.content.read()
    return request.content.iter_any()


def ask(
    call: Call, cells: Iterable[Cell], body: bytes | AsyncIterator[bytes] | None
) -> AbstractAsyncContextManager[tuple[Cell, aiohttp.ClientResponse]]:
    sent = headers.end_to_end(call.request.headers)
    if body is None:
        sent.popall("Content-Length", None)
    if call.route.id_field:
        sent.popall("Accept-Encoding", None)
    return call.fleet.reach(
        cells,
        lambda cell: call.fleet.session.request(
            call.route.method, call.url(cell), headers=sent, data=body, allow_redirects=False
        ),
    )


async def deliver(call: Call, cell: Cell, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    kept = headers.end_to_end(answer.headers)
    kept["X-Omnistage-Cell"] = cell.name
    pieces = _pieces(cell, answer)
    if call.route.id_field:
        body = ownership.claim(b"".join([piece async for piece in pieces]), call.route.id_field, cell)
        kept["Content-Length"] = str(len(body))
    else:
        pieces = _whole_events(pieces) if answer.content_type == replies.EVENTS else pieces
        body = await anext(pieces, b"")
        if len(body) != answer.content_length:
            return await _stream(call, web.StreamResponse(status=answer.status, headers=kept), body, pieces)
    call.answered(answer.status)
    return web.Response(status=answer.status, headers=kept, body=body)


async def _stream(
    call: Call, response: web.StreamResponse, first: bytes, rest: AsyncIterator[bytes]
) -> web.StreamResponse:
    # Proxies that buffer would hold the first audio back until the last.
    response.headers.setdefault("X-Accel-Buffering", "no")
    with contextlib.suppress(ConnectionError):
        await response.prepare(call.request)
        await response.write(first)
        try:
            async for piece in rest:
                await response.write(piece)
            call.answered(response.status)
        except CellError as error:
            call.broke(error)
            if response.content_type == replies.EVENTS:
                await response.write(_error_event(error))
            else:
                _reset(call.request)
    return response


async def _pieces(cell: Cell, answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    try:
        while piece := await answer.content.readany():
            yield piece
    except aiohttp.ClientError as error:
        raise cell.lost() from error


async def _whole_events(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Holds back only an unfinished event, which no client can use, and which would garble an error event."""
    held = bytearray()
    async for piece in pieces:
        searched = max(len(held) - 1, 0)
        held += piece
        if (last := held.rfind(_EVENT_END, searched)) >= 0:
            end = last + len(_EVENT_END)
            yield bytes(held[:end])
            del held[:end]
    if held:
        yield bytes(held)


def _error_event(error: RequestError) -> bytes:
    return b"event: error\n" + replies.event({"type": "error"} | replies.error_body(error))


def _reset(request: web.Request) -> None:
    """A plain close would pass for the end of the body with a client, or a proxy, that speaks HTTP/1.0."""
    if transport := request.transport:
        with contextlib.suppress(OSError):
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE
            )
        transport.abort()
