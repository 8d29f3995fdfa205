"""Gives every refusal OpenAI's shape, whichever layer it comes from, and every answer a request id."""

import uuid
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omnistage_api import errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import replies

_WORDING = {"missing": "is required", "extra_forbidden": "is not supported"}


def install(app: FastAPI) -> None:
    for kind in (RequestError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _respond)
    app.add_middleware(_Identified)


async def _respond(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = _invalid(error.errors()[0])
    elif isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.scope['path']}"
        response = replies.error_response(RequestError(message, error.status_code))
        response.headers.update(error.headers or {})
        return response
    assert isinstance(error, RequestError)
    return replies.error_response(error)


def _invalid(detail: Any) -> RequestError:
    if detail["type"] == "not_neutral":
        param = errors.path([*detail["loc"][1:], detail["ctx"]["field"]])
        return RequestError(f"The field {param!r} {detail['msg']}.", param=param)
    param = errors.path(detail["loc"][1:])
    if not param and detail["type"] == "value_error":
        return RequestError(f"The request is not valid: {detail['msg'].removeprefix('Value error, ')}.")
    if not param:
        return RequestError("The body must be a JSON object, sent with Content-Type: application/json.")
    cause = _WORDING.get(detail["type"]) or f"is not valid: {detail['msg'].removeprefix('Value error, ')}"
    return RequestError(f"The field {param!r} {cause}.", param=param)


class _Identified:
    """Gives an id to each answer that has none from the stages, and logs a route's own failure under it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id, started = uuid.uuid4().hex, False

        async def identified(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                headers = MutableHeaders(scope=message)
                headers.setdefault(replies.REQUEST_ID, request_id)
                # A transcript that a browser took for HTML would no longer be text.
                headers["X-Content-Type-Options"] = "nosniff"
            await send(message)

        try:
            await self._app(scope, receive, identified)
        except ClientDisconnect:
            pass
        except Exception as failure:
            error = replies.describe(failure, request_id)
            if not started:
                await replies.error_response(error)(scope, receive, identified)
