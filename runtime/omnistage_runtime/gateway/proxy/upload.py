"""Reads the body of a request that is to be proxied, and watches for its client's disconnect."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.types import Message, Receive

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import responses, slow_uploads
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.memory.buffers import CountedBuffer
from omnistage_runtime.gateway.proxy import connections
from omnistage_runtime.gateway.proxy.proxied_request import ProxiedRequest

# A body up to this size is kept in memory. It fits 20 s of reference audio, and aiohttp warns above it.
WHOLE_BYTES = 1 << 20
# A streamed body is in four buffers: the server's, this module's, the piece being sent, and aiohttp's.
_STREAMED_COPIES = 4
# The most that one of those buffers holds. Each stops filling at 64 KiB or less, after a read of up to 256
# KiB.
_MAX_BUFFER_BYTES = 320 << 10


async def read(request: ProxiedRequest) -> contextlib.AbstractAsyncContextManager[None]:
    """Set `request.body`, and return a context that raises ClientDisconnect if the client disconnects."""
    http_request = Request(request.scope, request.receive)
    size = int(http_request.headers.get("content-length", 0))
    if size > WHOLE_BYTES or "transfer-encoding" in http_request.headers:
        streamed = StreamedUpload(request.receive)
        request.body = streamed
        return responses.while_connected(streamed.receive)
    if size:
        budget.check_fits(size)
        pieces = []
        async for piece in slow_uploads.with_minimum_rate(http_request.stream()):
            budget.reserve(len(piece))
            pieces.append(piece)
        with budget.reserved(size):
            request.body = b"".join(pieces)
    return responses.while_connected(request.receive)


class StreamedUpload:
    """A request body that is forwarded as fast as the cell reads it.

    ASGI delivers the body and the disconnect through one `receive`. So the task that watches for the
    disconnect is the only reader, and leaves the body in a small buffer here.
    """

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._buffer = bytearray()
        self._ended = False
        self._changed = asyncio.Condition()
        self._received_bytes = 0
        self._memory = CountedBuffer(_STREAMED_COPIES)
        self._rejection: RequestError | None = None

    async def receive(self) -> Message:
        """Return the client's next message, once the buffer has space, and keep its part of the body."""
        async with self._changed:
            await self._changed.wait_for(lambda: self._ended or len(self._buffer) < connections.BUFFER_BYTES)
        message = await self._receive()
        if message["type"] == "http.request" and not self._ended:
            async with self._changed:
                self._buffer_body(message)
                self._changed.notify_all()
        return message

    def _buffer_body(self, message: Message) -> None:
        piece = message.get("body", b"")
        self._received_bytes += len(piece)
        try:
            self._memory.resize(min(self._received_bytes, _MAX_BUFFER_BYTES))
        except RequestError as error:
            self._rejection = error
            self._ended = True
        else:
            self._buffer += piece
            self._ended = not message.get("more_body")

    def __aiter__(self) -> AsyncIterator[bytes]:
        return slow_uploads.with_minimum_rate(self._pieces())

    async def _pieces(self) -> AsyncIterator[bytes]:
        while self._buffer or not self._ended:
            async with self._changed:
                await self._changed.wait_for(lambda: self._buffer or self._ended)
                piece = bytes(self._buffer)
                self._buffer.clear()
                self._changed.notify_all()
            if piece:
                yield piece
        if self._rejection:
            raise self._rejection
        self._memory.resize(0)
