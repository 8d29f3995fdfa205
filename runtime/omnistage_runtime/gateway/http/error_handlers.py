"""Converts the errors that FastAPI raises itself to OpenAI's error format."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from omnistage_api import errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import responses

NOT_A_JSON_OBJECT = "The body must be a JSON object, sent with Content-Type: application/json."

_CAUSES = {"missing": "is required", "extra_forbidden": "is not supported"}


def install(app: FastAPI) -> None:
    """Make the app report validation errors and unknown routes in OpenAI's format."""
    for kind in (RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _respond)
    app.router.default = _not_found


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    """Raise a 404. Starlette's default would give a WebSocket an empty 403."""
    raise HTTPException(404)


async def _respond(request: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        detail = error.errors()[0]
        # The location starts with the part of the request, such as `body` or `query`.
        return responses.error_response(validation_error(detail, detail["loc"][1:]))
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.scope.get('method', 'WebSocket')} {request.scope['path']}"
    response = responses.error_response(RequestError(message, error.status_code))
    response.headers.update(error.headers or {})
    return response


def validation_error(detail: Any, path: Sequence[str | int]) -> RequestError:
    """Return the 400 for one of pydantic's error details, which is about the field at `path`."""
    if detail["type"] == "not_neutral":
        param = errors.field_path([*path, detail["ctx"]["field"]])
        return RequestError(f"The field {param!r} {detail['msg']}.", param=param)
    param = errors.field_path(path)
    reason = detail["msg"].removeprefix("Value error, ")
    if not param and detail["type"] == "value_error":
        return RequestError(f"The request is not valid: {reason}.")
    if not param:
        return RequestError(NOT_A_JSON_OBJECT)
    cause = _CAUSES.get(detail["type"], f"is not valid: {reason}")
    return RequestError(f"The field {param!r} {cause}.", param=param)
