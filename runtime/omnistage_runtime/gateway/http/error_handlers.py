"""Gives FastAPI's own refusals OpenAI's shape."""

from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from omnistage_api import errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import responses

_WORDING = {"missing": "is required", "extra_forbidden": "is not supported"}


def install(app: FastAPI) -> None:
    for kind in (RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _respond)
    app.router.default = _not_found


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    """Starlette would give a WebSocket an empty 403."""
    raise HTTPException(404)


async def _respond(request: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return responses.error_response(_invalid(error.errors()[0]))
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.scope.get('method', 'WebSocket')} {request.scope['path']}"
    response = responses.error_response(RequestError(message, error.status_code))
    response.headers.update(error.headers or {})
    return response


def _invalid(detail: Any) -> RequestError:
    if detail["type"] == "not_neutral":
        param = errors.field_path([*detail["loc"][1:], detail["ctx"]["field"]])
        return RequestError(f"The field {param!r} {detail['msg']}.", param=param)
    param = errors.field_path(detail["loc"][1:])
    if not param and detail["type"] == "value_error":
        return RequestError(f"The request is not valid: {detail['msg'].removeprefix('Value error, ')}.")
    if not param:
        return RequestError("The body must be a JSON object, sent with Content-Type: application/json.")
    cause = _WORDING.get(detail["type"]) or f"is not valid: {detail['msg'].removeprefix('Value error, ')}"
    return RequestError(f"The field {param!r} {cause}.", param=param)
