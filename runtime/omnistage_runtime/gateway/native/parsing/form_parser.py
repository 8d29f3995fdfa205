"""Parses multipart and urlencoded forms within their limits, in bounded memory.

The body is parsed in small pieces, because one long call into C code would hold the GIL.
One copy of each file stays in memory, because it is sent to a stage from there. Every function here blocks.
"""

import io
import urllib.parse
from collections.abc import Callable, Iterable, Iterator

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.datastructures import FormData, UploadFile

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native.parsing import long_text

MAX_FIELDS = 1000
MAX_FILES = 1000
# A text field may be a data URL.
MAX_TEXT_BYTES = 128 << 20
# The limit for a field's name in a urlencoded form, and for all the headers of one part.
MAX_NAME_BYTES = 16 << 10

# The memory that is reserved for each field's Python objects.
_FIELD_BYTES = 1 << 10

_Fields = list[tuple[str, str | UploadFile]]


def multipart(body: bytearray, content_type: str) -> FormData:
    """Return the fields of a `multipart/form-data` body."""
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise _unreadable("Missing boundary in multipart.")
    parts = _PartCollector()
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": parts.on_header_field,
                "on_header_value": parts.on_header_value,
                "on_header_end": parts.on_header_end,
                "on_part_data": parts.on_part_data,
                "on_part_end": parts.on_part_end,
                "on_end": parts.on_end,
            },
        )
        for piece in long_text.slices(body):
            parser.write(piece)
    except FormParserError:
        raise _unreadable("Invalid multipart data.") from None
    if not parts.ended:
        raise _unreadable("It ends before its closing boundary.")
    return FormData(parts.fields)


def urlencoded(body: bytearray) -> FormData:
    """Return the fields of an `application/x-www-form-urlencoded` body."""
    fields: _Fields = []
    start = 0
    for _ in range(MAX_FIELDS):
        stop = _find(body, b"&", start, len(body))
        if stop > start:
            fields.append(_urlencoded_field(body, start, stop))
        start = stop + 1
        if start >= len(body):
            return FormData(fields)
    raise _too_many("fields", MAX_FIELDS)


def _urlencoded_field(body: bytearray, start: int, stop: int) -> tuple[str, str]:
    equals = _find(body, b"=", start, stop)
    if equals - start > MAX_NAME_BYTES:
        raise _unreadable(f"A field's name is over {MAX_NAME_BYTES >> 10} KiB.")
    name = _name(b"".join(_unquoted(long_text.slices(body, start, equals))))
    return name, _text(lambda: _unquoted(long_text.slices(body, equals + 1, stop)), name)


def _find(body: bytearray, separator: bytes, start: int, stop: int) -> int:
    """Return the index of the separator in this range, or `stop` if it is not there."""
    found = body.find(separator, start, stop)
    return stop if found < 0 else found


def _unquoted(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the bytes that pieces of a urlencoded value stand for. A piece may end inside an escape."""
    open_escape = b""
    for piece in pieces:
        text = open_escape + piece.replace(b"+", b" ")
        percent = text.find(b"%", max(0, len(text) - 2))
        stop = len(text) if percent < 0 else percent
        open_escape = text[stop:]
        yield urllib.parse.unquote_to_bytes(text[:stop])
    yield open_escape


def _name(encoded: bytes) -> str:
    budget.reserve(_FIELD_BYTES)
    return _text(lambda: [encoded], None)


def _text(pieces: Callable[[], Iterable[bytes]], name: str | None) -> str:
    """Return a field's text. Invalid UTF-8 is read as Latin-1, which some Windows shells send."""
    try:
        return _decoded(pieces(), "utf-8", name)
    except UnicodeDecodeError:
        pass
    return _decoded(pieces(), "latin-1", name)


def _decoded(pieces: Iterable[bytes], encoding: str, name: str | None) -> str:
    builder = long_text.TextBuilder(f"The field {name!r}", name)
    for piece in long_text.decode(pieces, encoding):
        if piece:
            builder.add(piece)
    return builder.finish()


class _PartCollector:
    """Collects a multipart form's fields from the parser's callbacks."""

    def __init__(self) -> None:
        self.fields: _Fields = []
        self.ended = False
        self._file_count = 0
        self._header_name = b""
        self._header_value = b""
        self._header_bytes = 0
        self._disposition = b""
        self._content = io.BytesIO()

    def on_header_field(self, data: bytes, start: int, stop: int) -> None:
        self._count_header(stop - start)
        self._header_name += data[start:stop]

    def on_header_value(self, data: bytes, start: int, stop: int) -> None:
        self._count_header(stop - start)
        self._header_value += data[start:stop]

    def on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = self._header_value
        self._header_name = b""
        self._header_value = b""

    def on_part_data(self, data: bytes, start: int, stop: int) -> None:
        budget.reserve(stop - start)
        self._content.write(data[start:stop])

    def on_part_end(self) -> None:
        options = parse_options_header(self._disposition)[1]
        if b"name" not in options:
            raise _unreadable('The Content-Disposition header field "name" must be provided.')
        name = _name(options[b"name"])
        # `getvalue` makes no copy, and neither does reading the whole of a new BytesIO.
        content = self._content.getvalue()
        self._content = io.BytesIO()
        self._disposition = b""
        self._header_bytes = 0
        if b"filename" in options:
            self._add_file(name, _name(options[b"filename"]), content)
        else:
            self._add_text(name, content)

    def on_end(self) -> None:
        self.ended = True

    def _add_file(self, name: str, filename: str, content: bytes) -> None:
        self._file_count += 1
        if self._file_count > MAX_FILES:
            raise _too_many("files", MAX_FILES)
        self.fields.append((name, UploadFile(io.BytesIO(content), size=len(content), filename=filename)))

    def _add_text(self, name: str, content: bytes) -> None:
        if len(self.fields) - self._file_count >= MAX_FIELDS:
            raise _too_many("fields", MAX_FIELDS)
        if len(content) > MAX_TEXT_BYTES:
            raise _unreadable(f"The field {name!r} is over {MAX_TEXT_BYTES >> 20} MiB.")
        self.fields.append((name, _text(lambda: long_text.slices(content), name)))
        budget.release(len(content))

    def _count_header(self, size: int) -> None:
        self._header_bytes += size
        if self._header_bytes > MAX_NAME_BYTES:
            raise _unreadable(f"A part's headers are over {MAX_NAME_BYTES >> 10} KiB.")


def _too_many(what: str, limit: int) -> RequestError:
    return _unreadable(f"Too many {what}: it may have {limit:,}.")


def _unreadable(cause: str) -> RequestError:
    return RequestError(f"The form cannot be read: {cause}")
