"""Reads a request that may be a form or JSON, and whose files may be uploads or URLs.

A form spells structure in two ways. OpenAI's clients flatten it, as in `image[]` and
`input_reference[image_url]`. vLLM-Omni's put JSON in a field. Both give what the JSON body would have held.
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


def _source(given: Any) -> UploadFile | str:
    if isinstance(given, dict) and "file_id" in given:
        raise ValueError("there is no Files API to hold a file_id; send the file itself, or its URL")
    if isinstance(given, dict) and given.keys() in _URL_KEYS:
        (given,) = given.values()
    if not isinstance(given, UploadFile | str):
        raise ValueError('it must be a file, a URL, or an object such as {"image_url": URL}')
    return given


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


Source = Annotated[
    UploadFile | str,
    pydantic.PlainValidator(_source),
    pydantic.WithJsonSchema({"type": "string", "format": "binary"}),
]
Sources = Annotated[list[Source], pydantic.BeforeValidator(_listed)]


class FormRequest(RequestModel):
    """A request body that may come as a form or as JSON, and may hold files."""

    file_fields: ClassVar[dict[str, tuple[files.Kind | None, str]]] = {}
    """Each field that holds files, with their kind and role, in the order in which stages get them."""

    @classmethod
    def documentation(cls) -> Json:
        """For a route's `openapi_extra`, since FastAPI does not see this body."""
        content = {"schema": cls.model_json_schema()}
        return {
            "requestBody": {
                "required": True,
                "content": dict.fromkeys((media_types.MULTIPART, "application/json"), content),
            }
        }

    @classmethod
    async def read(cls, request: Request) -> Self:
        """Return the body of a request to a `bodies.Route`."""
        assert isinstance(request, bodies.BoundedRequest)
        if request.media_type in (media_types.MULTIPART, media_types.URLENCODED):
            return await request.parse_form(cls._from_form)
        return await request.parse_json(functools.partial(bodies.validate, cls))

    async def attachments(self, options: GatewayOptions) -> list[Chunk]:
        """The files, fetched and probed."""
        sources = [(name, each) for name in self.file_fields for each in _listed(getattr(self, name))]
        if sources:
            files.check_count(len(sources), sources[-1][0])
        attached, room = [], bodies.MAX_FORM_BYTES
        for name, source in sources:
            data = await (
                media_urls.load(source, name, options) if isinstance(source, str) else source.read()
            )
            if (room := room - len(data)) < 0:
                raise RequestError(
                    f"The files are larger than {bodies.MAX_FORM_BYTES >> 20} MiB in all.", 413, name
                )
            kind, role = self.file_fields[name]
            attached.append(await probing.attach(data, kind, name, role))
        return attached

    @classmethod
    def _from_form(cls, form: FormData) -> Self:
        return bodies.validate(cls, cls._nested(form.multi_items()))

    @classmethod
    def _nested(cls, items: Iterable[tuple[str, str | UploadFile]]) -> Json:
        fields: Json = {}
        for key, value in items:
            name, *steps = key.replace("]", "").split("[") if _NESTED.fullmatch(key) else [key]
            typed = name == "extra_params" or name in cls.file_fields
            # A browser sends the fields that were left blank.
            if value != "":
                fields[name] = _placed(fields.get(name), steps, _typed(value, name) if typed else value, name)
        return fields


def _typed(value: str | UploadFile, name: str) -> Any:
    """A form has only text, so what reads as JSON is taken as JSON."""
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


def _placed(present: Any, steps: Sequence[str], value: Any, name: str) -> Any:
    """`present`, with `value` at the end of these steps. An empty step appends, as a repeated key does."""
    if not steps:
        return value if present is None else [*_listed(present), value]
    if not steps[0]:
        return [*_listed(present), _placed(None, steps[1:], value, name)]
    if not isinstance(present := {} if present is None else present, dict):
        raise RequestError(f"The field {name!r} is given in two shapes.", param=name)
    return present | {steps[0]: _placed(present.get(steps[0]), steps[1:], value, name)}
