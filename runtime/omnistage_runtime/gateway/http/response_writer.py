"""Adds the common headers to a response, and reports an error at any point in it.

A client must never mistake a truncated response for a complete one.
"""

import asyncio
import contextlib
import enum
from collections.abc import Callable
from typing import NamedTuple

from starlette import status
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import http_server, media_types, responses
from omnistage_runtime.gateway.observability import request_context

_MAX_REASON_BYTES = 123
_CLOSE_CODES = {413: status.WS_1009_MESSAGE_TOO_BIG, 429: status.WS_1013_TRY_AGAIN_LATER}


class StreamErrorFormat(NamedTuple):
    """How a gateway's clients are told of a failure that comes after the status line."""

    named_event: bool = False
    """Whether an error event has a name and a `type`, which Anthropic's clients need to notice it."""
    always_reset: bool = False
    """Whether a body that is not an event stream ends with a TCP reset in HTTP/1.1 too.

    HTTP/1.0 always needs the reset. In HTTP/1.1, the missing end of the body already shows the failure.
    """


class WebSocketClose(NamedTuple):
    """The code and reason of a close frame."""

    code: int
    reason: str = ""

    def short_reason(self) -> str:
        """Return as much of the reason as fits in a close frame."""
        return self.reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")

    def message(self) -> Message:
        """Return the ASGI message that sends this close frame."""
        return {"type": "websocket.close", "code": self.code, "reason": self.short_reason()}


class _Phase(enum.Enum):
    """How much of a response has been sent, which decides how an error can be reported."""

    NOT_STARTED = enum.auto()
    EVENTS = enum.auto()
    BODY = enum.auto()
    WEBSOCKET = enum.auto()
    ENDED = enum.auto()


class ResponseWriter:
    """Wraps the `send` of one HTTP request or WebSocket, and tracks how much has been sent."""

    def __init__(
        self,
        scope: Scope,
        send: Send,
        request_id: str,
        context: request_context.RequestContext | None,
        is_draining: Callable[[], bool],
    ) -> None:
        self._scope = scope
        self._send = send
        self._request_id = request_id
        self._context = context
        self._is_draining = is_draining
        self._phase = _Phase.NOT_STARTED

    async def send(self, message: Message) -> None:
        phase = self._phase
        match message["type"]:
            case "http.response.body" | "websocket.http.response.body":
                if not message.get("more_body"):
                    phase = _Phase.ENDED
            case "http.response.start" | "websocket.http.response.start":
                phase = self._start(message)
            case "websocket.accept":
                self._add_request_id(message, status.HTTP_101_SWITCHING_PROTOCOLS)
                phase = _Phase.WEBSOCKET
            case "websocket.close":
                phase = _Phase.ENDED
        await self._send(message)
        self._phase = phase

    async def send_error(
        self, error: RequestError, error_format: StreamErrorFormat, receive: Receive
    ) -> None:
        """Report an error as an HTTP response, an event, a close frame or a broken transfer."""
        # Sending to a WebSocket whose client has disconnected raises OSError.
        with contextlib.suppress(OSError):
            match self._phase:
                case _Phase.NOT_STARTED:
                    await responses.error_response(error)(self._scope, receive, self.send)
                case _Phase.EVENTS:
                    await self.send({"type": "http.response.body", "body": _error_event(error, error_format)})
                case _Phase.WEBSOCKET:
                    is_restarting = self._is_draining()
                    code = status.WS_1012_SERVICE_RESTART if is_restarting else close_code(error)
                    await self.send(WebSocketClose(code, error.message).message())
                case _Phase.BODY if error_format.always_reset or self._scope["http_version"] == "1.0":
                    http_server.reset(self._scope)
                    # uvicorn must see the reset first, or it logs the unfinished response as a bug.
                    await asyncio.sleep(0)

    def _start(self, message: Message) -> _Phase:
        headers = self._add_request_id(message, message["status"])
        # Without this, a browser might interpret a transcript as HTML.
        headers["X-Content-Type-Options"] = "nosniff"
        if self._is_draining():
            # Any other way to end the connection would race with the client's next request on it.
            headers["Connection"] = "close"
        is_events = headers.get("content-type", "").startswith(media_types.EVENT_STREAM)
        return _Phase.EVENTS if is_events and "content-length" not in headers else _Phase.BODY

    def _add_request_id(self, message: Message, code: int) -> MutableHeaders:
        """Record the status, and add the request's id to the message's headers, which are returned."""
        if self._context:
            self._context.status = code
        message.setdefault("headers", [])
        headers = MutableHeaders(scope=message)
        headers[responses.REQUEST_ID] = self._request_id
        return headers


def close_code(error: RequestError) -> int:
    """Return the code with which an open WebSocket is closed for this error."""
    if error.status >= 500:
        return status.WS_1011_INTERNAL_ERROR
    return _CLOSE_CODES.get(error.status, status.WS_1008_POLICY_VIOLATION)


def _error_event(error: RequestError, error_format: StreamErrorFormat) -> bytes:
    if error_format.named_event:
        return b"event: error\n" + responses.sse_event({"type": "error"} | responses.error_body(error))
    return responses.sse_event(responses.error_body(error))
