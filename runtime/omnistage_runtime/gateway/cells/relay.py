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
from omnistage_runtime.gateway.cells.bodies import Body
from omnistage_runtime.gateway.cells.call import Call
from omnistage_runtime.gateway.cells.fleet import Cell, CellError

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


async def forward(call: Call, cells: Iterable[Cell]) -> web.StreamResponse:
    async with ask(call, cells, await _upload(call.request)) as (cell, answer):
        return await deliver(call, cell, answer)


async def _upload(request: web.Request) -> bytes | AsyncIterator[bytes] | None:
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
    kept, body = headers.end_to_end(answer.headers), Body(cell, answer)
    kept["X-Omnistage-Cell"] = cell.name
    if call.route.id_field:
        whole = ownership.claim(await body.whole(), call.route.id_field, cell)
        kept["Content-Length"] = str(len(whole))
    elif await body.more() and len(body.piece) != answer.content_length:
        return await _stream(call, web.StreamResponse(status=answer.status, headers=kept), body)
    else:
        whole = body.take()
    call.answered(answer.status)
    return web.Response(status=answer.status, headers=kept, body=whole)


async def _stream(call: Call, response: web.StreamResponse, body: Body) -> web.StreamResponse:
    # Proxies that buffer would hold the first audio back until the last.
    response.headers.setdefault("X-Accel-Buffering", "no")
    with contextlib.suppress(ConnectionError):
        await response.prepare(call.request)
        try:
            while await body.more():
                await response.write(body.take())
            call.answered(response.status)
        except CellError as error:
            call.broke(error)
            if body.events:
                await response.write(_error_event(error))
            else:
                _reset(call.request)
    return response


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
