"""Reads a request that may be a form or JSON, and whose files may be uploads or URLs.

Clients put nested values in a form in two ways. OpenAI's clients flatten them, as in `image[]` and
`input_reference[image_url]`. vLLM-Omni's put JSON in a field. Both are converted to the equivalent JSON body.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Self

import pydantic
from fastapi import Request
from starlette.datastructures import FormData, UploadFile

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http import media_types
from omnistage_runtime.gateway.native import media_urls, probing
from omnistage_runtime.gateway.native.parsing import bodies, json_parser
from omnistage_runtime.gateway.native.parsing.request_model import RequestModel
from omnistage_runtime.media import files

_NESTED = re.compile(r"\w+(\[[^][]*\]){1,8}")
_OPENS_JSON = re.compile(r"\s*[{[]")
_URL_KEYS = ({"image_url"}, {"video_url"}, {"audio_url"})


def _validate_source(given: Any) -> UploadFile | str:
    """Validate one file of a request, and return its upload or its URL."""
    if isinstance(given, dict) and "file_id" in given:
        raise ValueError("there is no Files API to hold a file_id; send the file itself, or its URL")
    if isinstance(given, dict) and given.keys() in _URL_KEYS:
        (given,) = given.values()
    if not isinstance(given, UploadFile | str):
        raise ValueError('it must be a file, a URL, or an object such as {"image_url": URL}')
    return given


def _as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return given if isinstance(given, list) else [given]


Source = Annotated[
    UploadFile | str,
    pydantic.PlainValidator(_validate_source),
    pydantic.WithJsonSchema({"type": "string", "format": "binary"}),
]
Sources = Annotated[list[Source], pydantic.BeforeValidator(_as_list)]


class FormRequest(RequestModel):
    """A request body that may come as a form or as JSON, and may hold files."""

    file_fields: ClassVar[dict[str, tuple[files.Kind | None, str]]] = {}
    """Each field that holds files, with their kind and role, in the order in which stages get them."""

    @classmethod
    def documentation(cls) -> Json:
        """Return the body's schema for a route's `openapi_extra`. FastAPI does not see this body itself."""
        schema = {"schema": cls.model_json_schema()}
        content = dict.fromkeys((media_types.MULTIPART, media_types.JSON), schema)
        return {"requestBody": {"required": True, "content": content}}

    @classmethod
    async def read(cls, request: Request) -> Self:
        """Return the body of a request to a `bodies.BoundedRoute`."""
        assert isinstance(request, bodies.BoundedRequest)
        if request.media_type in (media_types.MULTIPART, media_types.URLENCODED):
            return await request.parse_form(cls._from_form)
        return await request.parse_json(functools.partial(bodies.validate, cls))

    async def attachments(self, options: GatewayOptions) -> list[Chunk]:
        """Load and probe the request's files, and return a chunk for each."""
        sources = [(name, source) for name in self.file_fields for source in _as_list(getattr(self, name))]
        if sources:
            last_name, _ = sources[-1]
            files.check_count(len(sources), last_name)
        attached = []
        total_bytes = 0
        for name, source in sources:
            if isinstance(source, str):
                data = await media_urls.load(source, name, options)
            else:
                data = await source.read()
            total_bytes += len(data)
            if total_bytes > bodies.MAX_FORM_BYTES:
                message = f"The files are larger than {bodies.MAX_FORM_BYTES >> 20} MiB in all."
                raise RequestError(message, 413, name)
            kind, role = self.file_fields[name]
            attached.append(await probing.attach(data, kind, name, role))
        return attached

    @classmethod
    def _from_form(cls, form: FormData) -> Self:
        return bodies.validate(cls, cls._unflatten(form.multi_items()))

    @classmethod
    def _unflatten(cls, items: Iterable[tuple[str, str | UploadFile]]) -> Json:
        """Return the JSON body that is equivalent to a form's fields."""
        fields: Json = {}
        for key, value in items:
            # A browser also sends the fields that were left blank.
            if value == "":
                continue
            name, *path = key.replace("]", "").split("[") if _NESTED.fullmatch(key) else [key]
            may_be_json = name == "extra_params" or name in cls.file_fields
            parsed = _parse_if_json(value, name) if may_be_json else value
            fields[name] = _insert(fields.get(name), path, parsed, name)
        return fields


def _parse_if_json(value: str | UploadFile, name: str) -> Any:
    """Return the parsed value of a field if it is JSON, and otherwise the value itself."""
    if isinstance(value, UploadFile):
        if name == "extra_params":
            raise RequestError(f"The field {name!r} must be text, not a file.", param=name)
        return value
    if media_urls.is_data_url(value):
        return value
    try:
        return json_parser.parse(value, name)
    except RequestError as error:
        if error.status != 400 or _OPENS_JSON.match(value):
            raise
        return value


def _insert(existing: Any, path: Sequence[str], value: Any, name: str) -> Any:
    """Return `existing` with `value` added at `path`. An empty key appends, as a repeated field does."""
    if not path:
        return value if existing is None else [*_as_list(existing), value]
    key, *rest = path
    if not key:
        return [*_as_list(existing), _insert(None, rest, value, name)]
    if existing is None:
        existing = {}
    if not isinstance(existing, dict):
        raise RequestError(f"The field {name!r} is given in two shapes.", param=name)
    return existing | {key: _insert(existing.get(key), rest, value, name)}
