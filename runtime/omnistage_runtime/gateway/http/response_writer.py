"""Sends a response with the headers that all have, or an error in the form that is still possible.

A client must never take a part of a response for the whole.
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
    """Whether any other body ends in a reset even in HTTP/1.1, where its missing end shows the failure."""


class WebSocketClose(NamedTuple):
    """The code and reason of a close frame."""

    code: int
    reason: str = ""

    def short_reason(self) -> str:
        """As much of the reason as a close frame holds."""
        return self.reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")

    def message(self) -> Message:
        return {"type": "websocket.close", "code": self.code, "reason": self.short_reason()}


class _Phase(enum.Enum):
    NOT_STARTED = enum.auto()
    EVENTS = enum.auto()
    BODY = enum.auto()
    WEBSOCKET = enum.auto()
    ENDED = enum.auto()


class ResponseWriter:
    """Wraps the `send` of one HTTP request or WebSocket, and knows how far its response has come."""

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
                phase = phase if message.get("more_body") else _Phase.ENDED
            case "http.response.start" | "websocket.http.response.start":
                phase = self._start(message)
            case "websocket.accept":
                self._identify(message, status.HTTP_101_SWITCHING_PROTOCOLS)
                phase = _Phase.WEBSOCKET
            case "websocket.close":
                phase = _Phase.ENDED
        await self._send(message)
        self._phase = phase

    async def send_error(self, error: RequestError, form: StreamErrorFormat, receive: Receive) -> None:
        # Sending to a WebSocket whose client has left raises this.
        with contextlib.suppress(OSError):
            match self._phase:
                case _Phase.NOT_STARTED:
                    await responses.error_response(error)(self._scope, receive, self.send)
                case _Phase.EVENTS:
                    await self.send({"type": "http.response.body", "body": _error_event(error, form)})
                case _Phase.WEBSOCKET:
                    restarts = self._is_draining()
                    code = status.WS_1012_SERVICE_RESTART if restarts else close_code(error)
                    await self.send(WebSocketClose(code, error.message).message())
                case _Phase.BODY if form.always_reset or self._scope["http_version"] == "1.0":
                    http_server.reset(self._scope)
                    # The server must learn of it first, or it logs the unfinished response as a bug.
                    await asyncio.sleep(0)

    def _start(self, message: Message) -> _Phase:
        headers = self._identify(message, message["status"])
        # A transcript that a browser took for HTML would no longer be text.
        headers["X-Content-Type-Options"] = "nosniff"
        if self._is_draining():
            # The only way to end a connection that cannot cross with the client's next request on it.
            headers["Connection"] = "close"
        is_events = headers.get("content-type", "").startswith(media_types.EVENT_STREAM)
        return _Phase.EVENTS if is_events and "content-length" not in headers else _Phase.BODY

    def _identify(self, message: Message, code: int) -> MutableHeaders:
        """Record the status, and add the request's id to the message's headers, which are returned."""
        if self._context:
            self._context.status = code
        message.setdefault("headers", [])
        headers = MutableHeaders(scope=message)
        headers[responses.REQUEST_ID] = self._request_id
        return headers


def close_code(error: RequestError) -> int:
    """The code with which an open WebSocket is closed for this error."""
    if error.status >= 500:
        return status.WS_1011_INTERNAL_ERROR
    return _CLOSE_CODES.get(error.status, status.WS_1008_POLICY_VIOLATION)


def _error_event(error: RequestError, form: StreamErrorFormat) -> bytes:
    if form.named_event:
        return b"event: error\n" + responses.sse_event({"type": "error"} | responses.error_body(error))
    return responses.sse_event(responses.error_body(error))
