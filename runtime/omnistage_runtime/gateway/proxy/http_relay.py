"""Relays one HTTP request and its response between a client and a cell, piece by piece.

The status line is sent with the response's first bytes, so that losing a cell early gives an ordinary HTTP
error. A later loss gives an error event or a reset connection, and never looks like a complete result. A
client that disconnects cancels the handler. That closes the connection to the head, which makes vLLM-Omni
abort the request.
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
    request: ProxiedRequest, cells: Iterable[Cell]
) -> AbstractAsyncContextManager[tuple[Cell, aiohttp.ClientResponse]]:
    """Send the request to the first of these cells that accepts a connection."""
    request_headers = request.headers()
    # A chunked body may be of any length, whatever Content-Length the client has sent.
    if request.body is None or "transfer-encoding" in Headers(scope=request.scope):
        request_headers.popall("Content-Length", None)
    if request.route.id_field:
        request_headers.popall("Accept-Encoding", None)
    return request.pool.connect(
        cells,
        request.route.work,
        lambda cell: request.pool.session.request(
            request.route.method,
            request.url(cell),
            headers=request_headers,
            data=request.body,
            allow_redirects=False,
        ),
    )


async def relay_response(
    request: ProxiedRequest, cell: Cell, cell_response: aiohttp.ClientResponse
) -> ASGIApp:
    """Relay the cell's response, except for its end.

    Return an ASGI app that sends the end: the whole of a short response, or the last message of a stream.
    That app does not use the connection to the cell.
    """
    body = ResponseBody(cell, cell_response)
    if request.route.id_field:
        content = sticky_ids.rewrite_id(await body.read_all(), request.route.id_field, cell)
    elif await body.wait_for_piece() and len(body.piece) != cell_response.content_length:
        await _stream(request, cell, cell_response, body)
        return _end_stream
    else:
        content = body.take()
    request.record_status(cell_response.status)
    response_headers = _response_headers(cell, cell_response)
    del response_headers["Content-Length"]
    response = Response(content, cell_response.status)
    response.raw_headers += response_headers.raw
    return response


def _response_headers(cell: Cell, cell_response: aiohttp.ClientResponse) -> MutableHeaders:
    forwarded = headers.end_to_end(cell_response.raw_headers)
    # vLLM allows every origin, but only the gateway's own list may apply.
    without_cors = [(name, value) for name, value in forwarded if not name.startswith(b"access-control-")]
    response_headers = MutableHeaders(raw=without_cors)
    response_headers["X-Omnistage-Cell"] = cell.name
    return response_headers


async def _stream(
    request: ProxiedRequest, cell: Cell, cell_response: aiohttp.ClientResponse, body: ResponseBody
) -> None:
    async def write(piece: bytes) -> None:
        await request.send({"type": "http.response.body", "body": piece, "more_body": True})

    response_headers = _response_headers(cell, cell_response)
    response_headers.setdefault(*responses.NO_PROXY_BUFFERING)
    request.response_started = True
    await request.send(
        {"type": "http.response.start", "status": cell_response.status, "headers": response_headers.raw}
    )
    with audio_metrics.measuring(request.route.label, cell_response.content_type) as metrics:
        while await body.wait_for_piece():
            await metrics.relay(body.take(), write)
    request.record_status(cell_response.status)


async def _end_stream(scope: Scope, receive: Receive, send: Send) -> None:
    await send({"type": "http.response.body"})
