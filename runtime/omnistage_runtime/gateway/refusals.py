"""Gives every refusal OpenAI's shape, whichever layer it comes from, and bounds the size of a request."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omnistage_api import errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import replies

# OpenAI takes files of 25 MB, which grow by a third in base64.
MAX_BODY_BYTES = 40 << 20

_WORDING = {
    "missing": "is required",
    "extra_forbidden": "is not supported",
    "string_unicode": "is not valid Unicode",
}


def install(app: FastAPI) -> None:
    for kind in (RequestError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _respond)
    app.add_middleware(_BodyLimit)


async def _respond(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = _invalid(error.errors()[0])
    elif isinstance(error, HTTPException):
        error = RequestError(f"{error.detail}: {request.method} {request.url.path}", error.status_code)
    assert isinstance(error, RequestError)
    return replies.error_response(error)


def _invalid(detail: Any) -> RequestError:
    if detail["type"] == "json_invalid":
        return RequestError(f"The body is not valid JSON: {detail['ctx']['error']}.")
    if detail["type"] == "not_neutral":
        param = errors.path([*detail["loc"][1:], detail["ctx"]["field"]])
        return RequestError(f"The field {param!r} {detail['msg']}.", param=param)
    param = errors.path(detail["loc"][1:]).encode(errors="replace").decode()
    if not param and detail["type"] == "string_unicode":
        return RequestError("A field's name is not valid Unicode.")
    if not param:
        return RequestError("The body must be a JSON object, sent with Content-Type: application/json.")
    cause = _WORDING.get(detail["type"]) or f"is not valid: {detail['msg'].removeprefix('Value error, ')}"
    return RequestError(f"The field {param!r} {cause}.", param=param)


class _BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        declared = int(Headers(scope=scope).get("content-length", 0)) if scope["type"] == "http" else 0
        received = 0

        async def counted() -> Message:
            nonlocal received
            if declared <= MAX_BODY_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            raise HTTPException(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB")

        await self._app(scope, counted, send)
