"""Error bodies in OpenAI's format, server-sent events, and streamed responses.

The status line of a streamed response is sent with its first bytes, so that an early failure is an ordinary
HTTP error. A later failure is an error event or a broken transfer, and never looks like a complete result. A
client that disconnects cancels the work, whether or not it asked for a stream.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from omnistage_api import Json
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)
REQUEST_ID = "X-Request-Id"
NO_PROXY_BUFFERING = ("X-Accel-Buffering", "no")
"""A header for streamed responses. A reverse proxy that buffers would delay the first audio until the end."""

_ERROR_TYPES = {429: "rate_limit_error"}
# An error may quote the request, which may be huge.
_MAX_ERROR_CHARACTERS = 2000
_DEFAULT_RETRY_SECONDS = 5


def sse_event(data: Json) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


def error_body(error: RequestError) -> Json:
    if error.status >= 500:
        error_type = "server_error"
    else:
        error_type = _ERROR_TYPES.get(error.status, "invalid_request_error")
    message = _shorten(error.message)
    param = error.param and _shorten(error.param)
    return {"error": {"message": message, "type": error_type, "param": param, "code": error.code}}


def _shorten(text: str) -> str:
    half = _MAX_ERROR_CHARACTERS // 2
    return text if len(text) <= _MAX_ERROR_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def error_headers(error: RequestError) -> dict[str, str]:
    if error.status == 401:
        return {"WWW-Authenticate": "Bearer"}
    if error.status not in (429, 503):
        return {}
    seconds = _DEFAULT_RETRY_SECONDS if error.retry_after is None else error.retry_after
    return {"Retry-After": str(max(1, math.ceil(seconds)))}


def error_response(error: RequestError) -> Response:
    return JSONResponse(error_body(error), error.status, error_headers(error))


def to_client_error(failure: Exception, request_id: str) -> RequestError:
    """Return the error that the client is sent for a failure. Server errors are also logged."""
    if not isinstance(failure, RequestError):
        logger.error("Request %s failed", request_id, exc_info=failure)
        return RequestError("The gateway failed; its log has the details.", 500)
    if failure.status >= 500:
        logger.warning("Request %s failed: %s", request_id, _shorten(failure.message))
    return failure


@contextlib.asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block and raise ClientDisconnect if the client disconnects.

    It discards what the client sends, so use it only after the body has been read.
    """

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not deadline.expired():
            deadline.reschedule(0)

    watching = asyncio.create_task(watch())
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watching.cancel()


class StreamedResponse(Response):
    """A streamed response. An exception propagates to the admission middleware, which reports it."""

    def __init__(self, pieces: AsyncGenerator[bytes, None], media_type: str) -> None:
        self._pieces = pieces
        self._started = False
        self.status_code = 200
        self.media_type = media_type
        self.background = None
        self.init_headers(dict([("Cache-Control", "no-cache"), NO_PROXY_BUFFERING]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with while_connected(receive), contextlib.aclosing(self._pieces):
            async for piece in self._pieces:
                if piece:
                    await self._send(send, piece, more=True)
        await self._send(send, b"", more=False)

    async def _send(self, send: Send, body: bytes, more: bool) -> None:
        if not self._started:
            self._started = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": body, "more_body": more})
