"""Passes one HTTP exchange between a client and a cell, piece by piece in both directions.

The status line waits for the response's first bytes, so that an early loss is a proper HTTP error. A later
one is an error event or a reset connection, never a clean, short result. A client that leaves cancels the
handler, which closes the connection to the head, and that is upstream's signal to abort.
"""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

import aiohttp
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from omnistage_runtime.gateway.http import responses
from omnistage_runtime.gateway.proxy import audio_metrics, headers, sticky_ids
from omnistage_runtime.gateway.proxy.pool import Cell
from omnistage_runtime.gateway.proxy.proxied_request import ProxiedRequest
from omnistage_runtime.gateway.proxy.response_body import ResponseBody


def send_request(
    call: ProxiedRequest, cells: Iterable[Cell]
) -> AbstractAsyncContextManager[tuple[Cell, aiohttp.ClientResponse]]:
    """Send the request to the first of these cells that takes a connection."""
    sent = call.headers()
    # A chunked body may be of any length, whatever else the client has claimed.
    if call.body is None or "transfer-encoding" in Headers(scope=call.scope):
        sent.popall("Content-Length", None)
    if call.route.id_field:
        sent.popall("Accept-Encoding", None)
    return call.pool.connect(
        cells,
        call.route.work,
        lambda cell: call.pool.session.request(
            call.route.method, call.url(cell), headers=sent, data=call.body, allow_redirects=False
        ),
    )


async def relay_response(call: ProxiedRequest, cell: Cell, answer: aiohttp.ClientResponse) -> ASGIApp:
    """Pass the cell's response on, and return the part of it that is left to send, which needs no cell."""
    body = ResponseBody(cell, answer)
    if call.route.id_field:
        whole = sticky_ids.rewrite_id(await body.read_all(), call.route.id_field, cell)
    elif await body.wait_for_piece() and len(body.piece) != answer.content_length:
        await _stream(call, cell, answer, body)
        return _end_stream
    else:
        whole = body.take()
    call.record_status(answer.status)
    kept = _response_headers(cell, answer)
    del kept["Content-Length"]
    response = Response(whole, answer.status)
    response.raw_headers += kept.raw
    return response


def _response_headers(cell: Cell, answer: aiohttp.ClientResponse) -> MutableHeaders:
    passed = headers.end_to_end(answer.raw_headers)
    # vLLM allows every origin, and only the gateway's own list may count.
    kept = MutableHeaders(raw=[header for header in passed if not header[0].startswith(b"access-control-")])
    kept["X-Omnistage-Cell"] = cell.name
    return kept


async def _stream(
    call: ProxiedRequest, cell: Cell, answer: aiohttp.ClientResponse, body: ResponseBody
) -> None:
    async def write(piece: bytes) -> None:
        await call.send({"type": "http.response.body", "body": piece, "more_body": True})

    kept = _response_headers(cell, answer)
    kept.setdefault(*responses.NO_PROXY_BUFFERING)
    call.response_started = True
    await call.send({"type": "http.response.start", "status": answer.status, "headers": kept.raw})
    with audio_metrics.measuring(call.route.label, answer.content_type) as ear:
        while await body.wait_for_piece():
            await ear.relay(body.take(), write)
    call.record_status(answer.status)


async def _end_stream(scope: Scope, receive: Receive, send: Send) -> None:
    await send({"type": "http.response.body"})
