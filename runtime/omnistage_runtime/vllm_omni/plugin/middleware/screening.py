"""The middleware that rejects a request with a path or a forbidden URL, before vLLM-Omni sees it.

`references` has the rules. They are applied in the head, because a gateway forwards large bodies without
reading them, and the head has vLLM-Omni's own parsers. The parsed request also goes to `aliases`, so that no
body is parsed a second time for that.
"""

import contextlib
import io
import json
import tempfile
from collections.abc import Sequence
from http import HTTPStatus
from typing import IO

import msgspec
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omnistage_api import Json
from omnistage_runtime import media_hosts
from omnistage_runtime.vllm_omni.plugin.middleware import authentication, references
from omnistage_runtime.vllm_omni.plugin.middleware.aliases import AliasResolver

# On this route, binary messages are MessagePack, and reach the model unchanged. On others they are audio.
_MSGPACK_ROUTE = "/v1/realtime/robot/openpi"
_CHUNK_BYTES = 1 << 20
_FORM_ERRORS = (HTTPException, MultiPartException, ValueError)
_REJECTIONS = (references.ForbiddenReferenceError, RecursionError, *_FORM_ERRORS)


class Screening:
    """ASGI middleware that checks queries, JSON bodies, forms and WebSocket messages."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope.get(authentication.IS_ADMIN):
            await self._app(scope, receive, send)
            return
        connection = HTTPConnection(scope)
        # vLLM-Omni accepts uploads of hundreds of megabytes, and keeps them on disk, so this copy goes to
        # disk too. Other bodies stay in memory, which is what a size of 0 means.
        has_uploads = connection.headers.get("content-type", "").startswith("multipart/")
        with tempfile.SpooledTemporaryFile(_CHUNK_BYTES if has_uploads else 0) as body:
            await self._screen(connection, body, receive, send)

    async def _screen(
        self, connection: HTTPConnection, body: IO[bytes], receive: Receive, send: Send
    ) -> None:
        scope = connection.scope
        hosts = connection.headers.getlist(media_hosts.HEADER)
        aliases = AliasResolver(connection)
        try:
            for name, value in connection.query_params.multi_items():
                references.check({name: value}, hosts)
            aliases.resolve_query()
            if scope["type"] == "http":
                receive = await _screen_body(Request(scope, receive), body, hosts, aliases)
                send = aliases.explaining_rejection(send)
            else:
                is_msgpack = scope["path"] == _MSGPACK_ROUTE
                socket = _ScreenedSocket(receive, send, hosts, aliases, is_msgpack)
                receive = socket.receive
                send = socket.send
        except ClientDisconnect:
            return
        except _REJECTIONS as error:
            await JSONResponse({"error": _describe(error)}, HTTPStatus.BAD_REQUEST)(scope, receive, send)
            return
        await self._app(scope, receive, send)


async def _screen_body(
    request: Request, body: IO[bytes], hosts: Sequence[str], aliases: AliasResolver
) -> Receive:
    """Copy the request's body to `body`, check it, and return a `receive` that gives it again."""
    async for chunk in request.stream():
        body.write(chunk)
    size = body.tell()
    body.seek(0)
    document = None
    # A route may read any body as JSON, whatever its content type. So every body is tried as JSON, unless it
    # begins with a multipart boundary, which no JSON does.
    if body.read(2) != b"--":
        body.seek(0)
        document = _check_json(body.read(), hosts)
    copy = Request(request.scope, _replay(body, request.receive))
    async with copy.form(max_part_size=size) as form:
        for name, value in form.multi_items():
            references.check({name: value}, hosts)
    if form:
        aliases.resolve_form_body(form.get("model"), body)
    else:
        aliases.resolve_json_body(document, body)
    return _replay(body, request.receive)


def _replay(body: IO[bytes], receive_next: Receive) -> Receive:
    """Return a `receive` that gives the body from its start, and then the connection's own messages."""
    size = body.seek(0, io.SEEK_END)
    body.seek(0)
    more_body = True

    async def receive() -> Message:
        nonlocal more_body
        if not more_body:
            return await receive_next()
        chunk = body.read(_CHUNK_BYTES)
        more_body = body.tell() < size
        return {"type": "http.request", "body": chunk, "more_body": more_body}

    return receive


class _ScreenedSocket:
    """A WebSocket whose messages are checked. A forbidden one closes it, and vLLM-Omni sees a disconnect."""

    def __init__(
        self, receive: Receive, send: Send, hosts: Sequence[str], aliases: AliasResolver, is_msgpack: bool
    ) -> None:
        self._receive = receive
        self._send = send
        self._hosts = hosts
        self._aliases = aliases
        self._is_msgpack = is_msgpack
        self._closed = False

    async def receive(self) -> Message:
        message = await self._receive()
        try:
            document = self._check(message.get("text") or message.get("bytes") or b"")
        except _REJECTIONS as error:
            self._closed = True
            event = {"type": "error", "error": _describe(error)}
            await self._send({"type": "websocket.send", "text": json.dumps(event)})
            await self._send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
            return {"type": "websocket.disconnect", "code": WS_1008_POLICY_VIOLATION}
        if message.get("text") and (resolved := self._aliases.resolve_json(document)):
            return {**message, "text": resolved}
        return message

    async def send(self, message: Message) -> None:
        if not self._closed:
            await self._send(message)

    def _check(self, data: str | bytes) -> object:
        """Check a message, and return its JSON, if that is what it holds."""
        document = _check_json(data, self._hosts)
        if self._is_msgpack and isinstance(data, bytes):
            with contextlib.suppress(msgspec.DecodeError):
                references.check(msgspec.msgpack.decode(data), self._hosts, free_form=True)
        return document


def _check_json(data: str | bytes, hosts: Sequence[str]) -> object:
    """Return the checked JSON, or None for other data. vLLM-Omni decodes with the same function."""
    try:
        decoded = json.loads(data)
    except ValueError:
        return None
    references.check(decoded, hosts)
    return decoded


def _describe(error: Exception) -> Json:
    """Return the rejection as an error object of OpenAI's API."""
    is_reference = isinstance(error, references.ForbiddenReferenceError)
    return {
        "message": str(error) if is_reference else f"The request cannot be read: {error}",
        "type": "invalid_request_error",
        "param": getattr(error, "field", None),
        "code": "forbidden_reference" if is_reference else None,
    }
