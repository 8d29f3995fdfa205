"""How answers and errors reach the client.

An answer's status line waits for its first bytes, so that an early failure is a proper HTTP error. A later
one is an error event or a broken transfer, never a clean, short result. A client that leaves cancels the
work, whether or not the answer was streaming.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncGenerator

import msgspec
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from omnistage_api import Json
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)

JSON = "application/json"
EVENTS = "text/event-stream"
REQUEST_ID = "X-Request-Id"

# Longer than the idle time of common load balancers, so that it is they who close a connection.
KEEP_ALIVE_SECONDS = 75

_KINDS = {429: "rate_limit_error"}
# An error may quote the request, which may be huge.
_MAX_QUOTED = 2000


def event(data: Json) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


def error_body(error: RequestError) -> Json:
    kind = "server_error" if error.status >= 500 else _KINDS.get(error.status, "invalid_request_error")
    message, param = _clipped(error.message), error.param and _clipped(error.param)
    return {"error": {"message": message, "type": kind, "param": param, "code": error.code}}


def _clipped(text: str) -> str:
    half = _MAX_QUOTED // 2
    return text if len(text) <= _MAX_QUOTED else f"{text[:half]} … {text[-half:]}"


def error_headers(error: RequestError) -> dict[str, str]:
    if error.status not in (429, 503):
        return {}
    return {"Retry-After": str(max(1, math.ceil(5 if error.retry_after is None else error.retry_after)))}


def error_response(error: RequestError) -> Response:
    return JSONResponse(error_body(error), error.status, error_headers(error))


def describe(failure: Exception, request_id: str) -> RequestError:
    """What the client is told of a failure. One that is not the client's own fault is logged."""
    if not isinstance(failure, RequestError):
        logger.error("Request %s failed", request_id, exc_info=failure)
        return RequestError("The gateway failed; its log has the details.", 500)
    if failure.status >= 500:
        logger.warning("Request %s failed: %s", request_id, _clipped(failure.message))
    return failure


class Reply(Response):
    def __init__(self, pieces: AsyncGenerator[bytes, None], media_type: str, request_id: str) -> None:
        self._pieces, self._request_id, self._started = pieces, request_id, False
        self.status_code, self.media_type, self.background = 200, media_type, None
        # Proxies that buffer would hold the first audio back until the last.
        self.init_headers({REQUEST_ID: request_id, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as tasks:
            answering = tasks.create_task(self._answer(scope, receive, send))
            leaving = tasks.create_task(_disconnect(receive))
            answering.add_done_callback(lambda _: leaving.cancel())
            leaving.add_done_callback(lambda _: answering.cancel())

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with contextlib.aclosing(self._pieces):
                async for piece in self._pieces:
                    if piece:
                        await self._send(send, piece, more=True)
        except Exception as failure:
            error = describe(failure, self._request_id)
            if not self._started:
                response = error_response(error)
                response.headers[REQUEST_ID] = self._request_id
                await response(scope, receive, send)
            elif self.media_type == EVENTS:
                await self._send(send, event(error_body(error)), more=False)
            # Otherwise the body stays unfinished, and the server breaks the connection.
        else:
            await self._send(send, b"", more=False)

    async def _send(self, send: Send, body: bytes, more: bool) -> None:
        if not self._started:
            self._started = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": body, "more_body": more})


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
