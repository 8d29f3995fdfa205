"""Replaces a model alias in a request by the served name, before vLLM-Omni checks it.

This happens in the head, because a gateway forwards large bodies without reading them, and `Screening` has
parsed each body anyway. vLLM-Omni's own list of served names is no alternative: a change to it restarts the
cell, and the image and video routes accept only the first name.
"""

import io
import json
import re
import urllib.parse
from http import HTTPStatus
from typing import IO

from python_multipart.multipart import parse_options_header
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import Message, Send

from omnistage_runtime import model_names

# vLLM-Omni's two ways to reject a model's name: vLLM's 404, and a 400 from the image and video routes.
_UNKNOWN_MODEL = re.compile(rb"The model `[^`]*` does not exist|Model mismatch")
_REJECTION_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)
_FORM_END_BYTES = 1 << 16


class AliasResolver:
    """Resolves the aliases in one request or WebSocket, with the names that its gateway sent."""

    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection
        header = connection.headers.get(model_names.HEADER)
        self._names = model_names.ModelNames.from_header(header) if header else None
        self._unknown_name = ""

    def resolve_query(self) -> None:
        """If the query's `model` is an alias, append the served name. vLLM-Omni reads the last `model`."""
        if served := self._served_for(self._connection.query_params.get("model")):
            self._connection.scope["query_string"] += _urlencoded(served)

    def resolve_json(self, document: object) -> str | None:
        """Return the document with the served name, or None if it has no alias."""
        if not isinstance(document, dict):
            return None
        resolved = False
        # A realtime session's events have the name in `session`.
        for holder in (document, document.get("session")):
            if not isinstance(holder, dict):
                continue
            if served := self._served_for(holder.get("model")):
                holder["model"] = served
                resolved = True
        return json.dumps(document) if resolved else None

    def resolve_json_body(self, document: object, body: IO[bytes]) -> None:
        if resolved := self.resolve_json(document):
            self._replace_from(0, resolved.encode(), body)

    def resolve_form_body(self, model: object, body: IO[bytes]) -> None:
        """If `model` is an alias, append a second `model` field with the served name to the form.

        vLLM-Omni reads the last such field. Appending avoids copying the uploads in the form.
        """
        served = self._served_for(model)
        if not served:
            return
        size = body.seek(0, io.SEEK_END)
        media_type, options = parse_options_header(self._connection.headers["content-type"])
        if media_type != b"multipart/form-data":
            self._replace_from(size, _urlencoded(served), body)
            return
        boundary = b"\r\n--" + options[b"boundary"]
        start = body.seek(max(size - _FORM_END_BYTES, 0))
        closing = body.read().find(boundary + b"--")
        if closing >= 0:
            part = b'\r\nContent-Disposition: form-data; name="model"\r\n\r\n' + served.encode()
            self._replace_from(start + closing, boundary + part + boundary + b"--\r\n", body)

    def explaining_rejection(self, send: Send) -> Send:
        """Return a `send` that replaces vLLM-Omni's rejection of a model's name by the gateways' own 404.

        vLLM-Omni still decides, since it also knows LoRA adapters, and some of its routes take any name.
        """
        if not (self._names and self._unknown_name):
            return send
        error = self._names.not_found(self._unknown_name)
        delayed_start: list[Message] = []

        async def send_or_replace(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] in _REJECTION_STATUSES:
                delayed_start.append(message)
                return
            start = delayed_start.pop() if delayed_start else None
            is_whole_body = not message.get("more_body")
            if start and is_whole_body and _UNKNOWN_MODEL.search(message.get("body", b"")):
                detail = {
                    "message": error.message,
                    "type": "invalid_request_error",
                    "param": "model",
                    "code": "model_not_found",
                }
                response = JSONResponse({"error": detail})
                await send({**start, "status": error.status, "headers": response.raw_headers})
                await send({**message, "body": response.body})
                return
            if start:
                await send(start)
            await send(message)

        return send_or_replace

    def _served_for(self, name: object) -> str | None:
        """Return the served name if `name` is an alias, and otherwise None.

        If `name` is unknown, remember it for `explaining_rejection`.
        """
        if self._names is None or not isinstance(name, str) or name == self._names.served:
            return None
        if self._names.includes(name):
            return self._names.served
        self._unknown_name = name
        return None

    def _replace_from(self, offset: int, data: bytes, body: IO[bytes]) -> None:
        """Replace the body from this offset on, and correct its Content-Length."""
        body.seek(offset)
        body.truncate()
        body.write(data)
        headers = MutableHeaders(scope=self._connection.scope)
        if "content-length" in headers:
            headers["content-length"] = str(body.tell())


def _urlencoded(served: str) -> bytes:
    return f"&model={urllib.parse.quote_plus(served)}".encode()
