"""Reads a request's body within its limits and the memory budget, and parses it outside the event loop.

The routes use FastAPI's documented way of doing that: a route class that substitutes a subclass of `Request`.
"""

import functools
import typing
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import fastapi
import pydantic
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from omnistage_runtime import bulk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import error_handlers, media_types, slow_uploads
from omnistage_runtime.gateway.http.media_types import MULTIPART, URLENCODED
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native.parsing import form_parser, json_parser

MAX_JSON_BYTES = 128 << 20
MAX_FORM_BYTES = 256 << 20
# A body up to this size is parsed on the event loop, because handing it to a thread would take about as long.
_INLINE_BYTES = 8 << 10

_Result = TypeVar("_Result")
_Model = TypeVar("_Model", bound=pydantic.BaseModel)


class BoundedRoute(APIRoute):
    """A route whose handler gets a `BoundedRequest`."""

    def get_route_handler(self) -> Callable[[fastapi.Request], Coroutine[Any, Any, fastapi.Response]]:
        handle = super().get_route_handler()
        model = _body_model(self.endpoint)

        async def bounded(request: fastapi.Request) -> fastapi.Response:
            try:
                return await handle(BoundedRequest(request, model))
            except HTTPException as error:
                # FastAPI replaces any error that is raised while it reads a body with a generic one.
                if isinstance(error.__cause__, RequestError | RequestValidationError | ClientDisconnect):
                    raise error.__cause__ from None
                raise

        return bounded


def validate(model: type[_Model], fields: Any) -> _Model:
    """Return the fields as an instance of the model. Raises the error that FastAPI would raise."""
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
    raise RequestValidationError([{**first, "loc": ("body", *first["loc"])}])


def _body_model(endpoint: Callable[..., Any]) -> type[pydantic.BaseModel] | None:
    """Return the model of a handler's JSON body, or None if it has no such parameter."""
    for hint in typing.get_type_hints(endpoint).values():
        if isinstance(hint, type) and issubclass(hint, pydantic.BaseModel):
            return hint
    return None


class BoundedRequest(fastapi.Request):
    """A request whose body is read within the limits. It can be parsed once, which frees its bytes."""

    def __init__(self, request: fastapi.Request, model: type[pydantic.BaseModel] | None) -> None:
        """Wrap a request.

        With a `model`, `json` returns a validated instance, so FastAPI need not validate.
        """
        super().__init__(request.scope, request.receive)
        self._body_model = model
        self._content: bytearray | None = None

    @property
    def media_type(self) -> str:
        return media_types.from_headers(self.headers)

    async def body(self) -> bytearray:  # type: ignore[override]
        if self._content is None:
            self._content = await self._read()
        return self._content

    async def json(self) -> Any:
        if not self.media_type:
            raise RequestError(error_handlers.NOT_A_JSON_OBJECT)
        if model := self._body_model:
            return await self.parse_json(functools.partial(validate, model))
        return await self.parse_json(lambda value: value)

    async def form(self, **_: float) -> FormData:  # type: ignore[override]
        return await self.parse_form(lambda form: form)

    async def parse_json(self, convert: Callable[[Any], _Result]) -> _Result:
        """Parse the body as JSON, and return `convert(value)`.

        Both run in a thread, unless the body is small.
        """
        return await self._parse(lambda content: convert(json_parser.parse(content)))

    async def parse_form(self, convert: Callable[[FormData], _Result]) -> _Result:
        """Parse the body as a form, and return `convert(form)`.

        Both run in a thread, unless the body is small.
        """
        content_type = self.headers.get("content-type", "")
        if self.media_type == MULTIPART:
            return await self._parse(lambda content: convert(form_parser.multipart(content, content_type)))
        if self.media_type == URLENCODED:
            return await self._parse(lambda content: convert(form_parser.urlencoded(content)))
        raise RequestError(f"The body must be a form, sent with Content-Type: {MULTIPART}.")

    async def _parse(self, parse: Callable[[bytearray], _Result]) -> _Result:
        content = await self.body()
        size = len(content)
        try:
            return parse(content) if size <= _INLINE_BYTES else await bulk.run(parse, content, size=size)
        finally:
            content.clear()
            budget.release(size)

    async def _read(self) -> bytearray:
        if self.headers.get("content-encoding", "identity").lower() != "identity":
            raise RequestError("The body cannot be compressed; send it with no Content-Encoding.", 415)
        limit = MAX_FORM_BYTES if self.media_type == MULTIPART else MAX_JSON_BYTES
        announced = int(self.headers.get("content-length", 0))
        _check_size(announced, limit)
        # Parsing needs at least as much memory as the body itself.
        budget.check_fits(2 * announced)
        content = bytearray()
        budget.on_request_end(content.clear)
        async for piece in slow_uploads.with_minimum_rate(self.stream()):
            _check_size(len(content) + len(piece), limit)
            budget.reserve(len(piece))
            content += piece
        return content


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RequestError(f"The body is larger than {limit >> 20} MiB.", 413)
