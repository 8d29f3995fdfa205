"""Parses a request's JSON within its limits, in bounded memory, and without holding the GIL for long.

Nearly all of a large document is in its strings. So the strings are decoded first, a piece at a time. The
standard parser then gets only the *outline* of the document, in which each string is replaced by its index in
quotes. Every value that passes the checks can be serialized for a stage, even where a route takes free-form
JSON.
"""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from omnistage_api import errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native.parsing import long_text

# Enough for a context of 262,144 tokens, given as ids.
MAX_VALUES = 300_000
MAX_DEPTH = 64
# Keys are limited because an error message quotes a key several times.
MAX_KEY_CHARACTERS = 1 << 17

# The memory reserved for each value, which is held three times: as it was parsed, as a field of a model, and
# as a stage's parameter.
_VALUE_BYTES = 500
_NUMBER_BYTES = 64
# The most characters that an outline may have for each value. A longer outline is padded with digits, or is
# not JSON.
_OUTLINE_CHARACTERS = 40

_WHITESPACE = re.compile(r"[ \t\r\n]+")
# An escape that the next piece completes, or the first half of a surrogate pair.
_OPEN_ESCAPE = re.compile(r"(\\u[dD][89abAB]..)?(\\(u.{0,3})?)?\Z")
_LONGEST_ESCAPE = len(r"\ud83d\ude00")

_Path = tuple[str | int, ...]


def parse(document: bytes | bytearray | str, param: str | None = None) -> Any:
    """Return the JSON that is a whole body, or the form field `param`. This blocks."""
    subject = f"The field {param!r}" if param else "The body"
    try:
        if len(document) <= long_text.PIECE_BYTES:
            value = _parse_short(document)
            strings = None
        else:
            outline = _Outline(subject, param)
            for piece in _pieces(document):
                outline.feed(piece)
            value = outline.parse()
            strings = outline.strings
    except ValueError as error:
        raise RequestError(f"{subject} is not valid JSON: {error}.", param=param) from None
    except RecursionError:
        raise RequestError(f"{subject} is nested more than {MAX_DEPTH} deep.", param=param) from None
    return _checked(value, (param,) if param else (), strings)


def _parse_short(document: bytes | bytearray | str) -> Any:
    text = document if isinstance(document, str) else document.decode("utf-8-sig")
    # An escape may widen a string that is written in ASCII.
    widening = 4 * len(text) if "\\u" in text else 0
    # Punctuation inside strings is counted too, which errs on the safe side.
    budget.reserve(long_text.cost(text) + widening + _structure_cost(text))
    return json.loads(text)


def _structure_cost(text: str) -> int:
    return _VALUE_BYTES * sum(map(text.count, "[{:")) + _NUMBER_BYTES * text.count(",")


def _pieces(document: bytes | bytearray | str) -> Iterable[str]:
    if isinstance(document, str):
        size = long_text.PIECE_BYTES
        return (document[start : start + size] for start in range(0, len(document), size))
    return long_text.decode(long_text.slices(document), "utf-8-sig")


class _Outline:
    """Splits a document into its strings and its outline."""

    def __init__(self, subject: str, param: str | None) -> None:
        self.strings: list[str] = []
        self._subject = subject
        self._param = param
        self._pieces: list[str] = []
        self._character_count = 0
        self._value_count = 1
        self._last_character = ""
        self._open_escape = ""
        self._open_string: long_text.TextBuilder | None = None

    def feed(self, piece: str) -> None:
        text = self._open_escape + piece
        # `masked` has the same length as the text, but no escaped quotes. So each quote in it begins or ends
        # a string.
        masked = text.replace("\\\\", "__").replace('\\"', "__")
        open_escape = _OPEN_ESCAPE.search(masked, max(0, len(masked) - _LONGEST_ESCAPE))
        assert open_escape
        stop = open_escape.start()
        self._open_escape = text[stop:]
        outline = []
        start = 0
        while (quote := masked.find('"', start, stop)) >= 0:
            outline.append(self._consume(text[start:quote]))
            outline.append(self._on_quote())
            start = quote + 1
        outline.append(self._consume(text[start:stop]))
        self._extend("".join(outline))

    def parse(self) -> Any:
        if self._open_string or self._open_escape:
            raise ValueError("it ends inside a string")
        try:
            # A hook written in Python lets the event loop take the GIL between values.
            return json.loads("".join(self._pieces), parse_int=_parse_int, parse_float=_parse_float)
        except json.JSONDecodeError as error:
            # Its position is in the outline, which the client has never seen.
            raise ValueError(error.msg) from None

    def _consume(self, text: str) -> str:
        """Add text that has no quote to the open string. If there is none, return it for the outline."""
        if not self._open_string:
            return text
        try:
            self._open_string.add(json.loads(f'"{text}"'))
        except json.JSONDecodeError as error:
            raise ValueError(error.msg.removesuffix(" at")) from None
        return ""

    def _on_quote(self) -> str:
        """Open or close a string, and return the text that the outline gets for that."""
        if not self._open_string:
            self._open_string = long_text.TextBuilder(self._subject, self._param)
            return ""
        self.strings.append(self._open_string.finish())
        self._open_string = None
        return f'"{len(self.strings) - 1}"'

    def _extend(self, text: str) -> None:
        """Add text to the outline, check the number of values, and reserve memory for them."""
        text = _WHITESPACE.sub(" ", text)
        compact = self._last_character + text.replace(" ", "")
        # Each value but the outermost follows a comma, or an opening bracket that is not closed at once.
        self._value_count += sum(map(text.count, ",[{")) - compact.count("[]") - compact.count("{}")
        self._last_character = compact[-1:]
        self._character_count += len(text)
        # An opening bracket at the end does not count yet, because the next piece may close it. The strings
        # give a second lower bound, because a value has at most two: its key and itself.
        values = max(self._value_count - (self._last_character in ("[", "{")), len(self.strings) // 2)
        if values > MAX_VALUES or self._character_count > MAX_VALUES * _OUTLINE_CHARACTERS:
            message = f"{self._subject} holds more than {MAX_VALUES:,} JSON values."
            raise RequestError(message, 413, self._param)
        budget.reserve(long_text.cost(text) + _structure_cost(text) + _NUMBER_BYTES * text.count('"'))
        self._pieces.append(text)


def _parse_int(digits: str) -> int:
    return int(digits)


def _parse_float(digits: str) -> float:
    return float(digits)


def _checked(value: Any, path: _Path, strings: list[str] | None) -> Any:
    """Return the value once it has passed every check. If it is from an outline, `strings` are put back."""
    if len(path) > MAX_DEPTH:
        raise _invalid_field(path[:1], f"is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        fields = {}
        for parsed_key, item in value.items():
            key = parsed_key if strings is None else strings[int(parsed_key)]
            if len(key) > MAX_KEY_CHARACTERS:
                raise _invalid_field(path, f"has a key of more than {MAX_KEY_CHARACTERS:,} characters")
            if not _is_unicode(key):
                raise _invalid_field(path, "has a key that is not valid Unicode")
            fields[key] = _checked(item, (*path, key), strings)
        return fields
    if isinstance(value, list):
        return [_checked(item, (*path, index), strings) for index, item in enumerate(value)]
    if isinstance(value, str):
        value = value if strings is None else strings[int(value)]
        if not _is_unicode(value):
            raise _invalid_field(path, "is not valid Unicode")
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise _invalid_field(path, "must fit in 64 bits: at least -2**63, and less than 2**64")
    elif isinstance(value, float) and not math.isfinite(value):
        raise _invalid_field(path, "must be a finite number")
    return value


def _is_unicode(text: str) -> bool:
    """Return False for half of a surrogate pair. JSON allows that, but no stage or tokenizer does."""
    try:
        return text.isascii() or all(piece.encode() for piece in _pieces(text))
    except UnicodeEncodeError:
        return False


def _invalid_field(path: _Path, cause: str) -> RequestError:
    param = errors.field_path(path) or None
    subject = f"The field {param!r}" if param else "The body"
    return RequestError(f"{subject} {cause}.", param=param)
