"""How answers and errors reach the client.

An answer's status line waits for its first bytes, so that an early failure is a proper HTTP error. A later
one is an error event or a broken transfer, never a clean, short result. A client that leaves cancels the
work, whether or not the answer was streaming.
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

_KINDS = {429: "rate_limit_error"}
# An error may quote the request, which may be huge.
_MAX_QUOTED = 2000


def sse_event(data: Json) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


def error_body(error: RequestError) -> Json:
    kind = "server_error" if error.status >= 500 else _KINDS.get(error.status, "invalid_request_error")
    message, param = _clipped(error.message), error.param and _clipped(error.param)
    return {"error": {"message": message, "type": kind, "param": param, "code": error.code}}


def _clipped(text: str) -> str:
    half = _MAX_QUOTED // 2
    return text if len(text) <= _MAX_QUOTED else f"{text[:half]} … {text[-half:]}"


def error_headers(error: RequestError) -> dict[str, str]:
    if error.status == 401:
        return {"WWW-Authenticate": "Bearer"}
    if error.status not in (429, 503):
        return {}
    return {"Retry-After": str(max(1, math.ceil(5 if error.retry_after is None else error.retry_after)))}


def error_response(error: RequestError) -> Response:
    return JSONResponse(error_body(error), error.status, error_headers(error))


def to_client_error(failure: Exception, request_id: str) -> RequestError:
    """What the client is told of a failure. One that is not the client's own fault is logged."""
    if not isinstance(failure, RequestError):
        logger.error("Request %s failed", request_id, exc_info=failure)
        return RequestError("The gateway failed; its log has the details.", 500)
    if failure.status >= 500:
        logger.warning("Request %s failed: %s", request_id, _clipped(failure.message))
    return failure


@contextlib.asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """For use once the body has been read. If the client leaves, the block ends with ClientDisconnect."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not patience.expired():
            patience.reschedule(0)

    watching = asyncio.create_task(watch())
    try:
        async with asyncio.timeout(None) as patience:
            yield
    except TimeoutError:
        if patience.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watching.cancel()


class StreamedResponse(Response):
    """A streamed response. A failure goes up to the admission middleware, which tells the client."""

    def __init__(self, pieces: AsyncGenerator[bytes, None], media_type: str) -> None:
        self._pieces, self._started = pieces, False
        self.status_code, self.media_type, self.background = 200, media_type, None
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
