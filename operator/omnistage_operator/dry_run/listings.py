"""Reads the objects in the output of `kubectl get -o json` or `-o yaml`, one at a time.

The listing of a large cluster takes gigabytes. So only its outer mapping and its `items` are taken apart
here, and the JSON or the YAML library reads each value in them. A file may have several listings.
"""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import yaml
from yaml.composer import Composer

from omnistage_api import Json, yaml_io
from omnistage_api.errors import ManifestError, Problem

MAX_OBJECT_SIZE = 16 << 20
"""The most characters that one object may have. The API server stores no object above 1.5 MiB."""

_MAX_DEPTH = 4 * yaml_io.MAX_DEPTH
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_JSON_START = re.compile(r'[\s\[]*\{\s*"')


class _Field(NamedTuple):
    """A field of a document's outer mapping. The value of a list of `items` is an iterator."""

    key: Any
    value: Any


def objects(file: BinaryIO) -> Iterator[tuple[str, Json]]:
    """Yield each object with its kind. Raises ManifestError if the file is neither JSON nor YAML."""
    try:
        text = _Text(file)
        if text.is_complete:
            # YAML is a superset of JSON, and reads a file that was edited by hand. But it is much slower.
            with contextlib.suppress(ValueError, RecursionError):
                yield from list(_objects(_JsonReader(text).documents()))
                return
            text.position = 0
        is_json = not text.is_complete and _JSON_START.match(text.buffer)
        yield from _objects(_JsonReader(text).documents() if is_json else _YamlReader(text).documents())
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ManifestError(Problem("", f"not valid JSON or YAML: {' '.join(str(error).split())}")) from None


def _objects(documents: Iterator[Iterator[_Field]]) -> Iterator[tuple[str, Json]]:
    """Yield each object with its kind. In a NodeList or a PodList from the API, only the list has a kind."""
    for fields in documents:
        document = {}
        awaiting_kind = []
        for key, value in fields:
            document[str(key)] = value
            for item in value if isinstance(value, Iterator) else ():
                if not isinstance(item, dict):
                    continue
                if "kind" in item or "kind" in document:
                    yield str(item.get("kind", _item_kind(document))), item
                else:
                    awaiting_kind.append(item)
        yield from ((_item_kind(document), item) for item in awaiting_kind)
        if not isinstance(document.get("items"), Iterator):
            yield str(document.get("kind")), document


def _item_kind(listing: Json) -> str:
    return str(listing.get("kind")).removesuffix("List")


class _Text:
    """A window on the text of a file in UTF-8, UTF-16 or UTF-32, which holds at least one whole object."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        start = file.read(4)
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(start))()
        self.buffer = self._decoder.decode(start)
        self.position = 0
        self.is_complete = False
        """Whether the buffer reaches the end of the file."""
        self._dropped_lines = 0
        self.read_for_value = 0
        """How much `read` has returned for the current value."""
        self.fill()

    def fill(self) -> None:
        """Move the window, if what follows the position may be too short for an object."""
        while not self.is_complete and len(self.buffer) - self.position <= MAX_OBJECT_SIZE:
            data = self._file.read(MAX_OBJECT_SIZE)
            self.is_complete = not data
            self._dropped_lines += self.buffer.count("\n", 0, self.position)
            self.buffer = self.buffer[self.position :] + self._decoder.decode(data, final=self.is_complete)
            self.position = 0

    def read(self, size: int = MAX_OBJECT_SIZE) -> str:
        self.check_size(self.read_for_value)
        self.fill()
        chunk = self.buffer[self.position : self.position + size]
        self.position += len(chunk)
        self.read_for_value += len(chunk)
        return chunk

    def check_size(self, size: int) -> None:
        if size > MAX_OBJECT_SIZE:
            where = f"near line {self.line_at(self.position)}"
            raise ManifestError(Problem(where, f"an object is larger than {MAX_OBJECT_SIZE >> 20} MiB"))

    def line_at(self, position: int) -> int:
        return self._dropped_lines + self.buffer.count("\n", 0, position) + 1


class _JsonReader:
    """Reads JSON documents that follow each other. A list is read like a listing's `items`."""

    def __init__(self, text: _Text) -> None:
        self._text = text
        self._decoder = json.JSONDecoder()

    def documents(self) -> Iterator[Iterator[_Field]]:
        while start := self._peek():
            yield iter([_Field("items", self._items())]) if start == "[" else self._fields()

    def _fields(self) -> Iterator[_Field]:
        for _ in self._members("{", "}"):
            key = self._value()
            self._expect(":")
            yield _Field(key, self._items() if key == "items" and self._peek() == "[" else self._value())

    def _items(self) -> Iterator[Any]:
        return (self._value() for _ in self._members("[", "]"))

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Yield once before each member of a mapping or a list, which the caller must then read."""
        self._expect(opening)
        if self._peek() != closing:
            yield
        while self._peek() != closing:
            self._expect(",")
            yield
        self._expect(closing)

    def _value(self) -> Any:
        text = self._text
        self._peek()
        start = text.position
        try:
            value, text.position = self._decoder.raw_decode(text.buffer, start)
        except json.JSONDecodeError as error:
            text.check_size(error.pos - start)
            raise ValueError(f"line {text.line_at(error.pos)}: {error.msg}") from None
        return value

    def _expect(self, character: str) -> None:
        found = self._peek()
        if found != character:
            cause = f"Expecting {character!r}" if found else "the file ends too early"
            raise ValueError(f"line {self._text.line_at(self._text.position)}: {cause}")
        self._text.position += 1

    def _peek(self) -> str:
        """Skip whitespace, and return the next character. It is empty at the end of the file."""
        text = self._text
        while True:
            text.fill()
            whitespace = _WHITESPACE.match(text.buffer, text.position)
            if not whitespace or not whitespace[0]:
                return text.buffer[text.position : text.position + 1]
            text.position = whitespace.end()


class _YamlReader(yaml.CSafeLoader, Composer):
    """Reads YAML documents. libyaml parses them, but it can compose only a whole document at once."""

    def __init__(self, text: _Text) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._depth = 0
        self._text = text

    def documents(self) -> Iterator[Iterator[_Field]]:
        while not self.check_event(yaml.StreamEndEvent):
            event = self.get_event()
            self.anchors = {}
            if isinstance(event, yaml.SequenceStartEvent):
                yield iter([_Field("items", self._items())])
            while isinstance(event, yaml.MappingStartEvent) and not self.check_event(yaml.MappingEndEvent):
                self.anchors = {}
                yield self._fields()

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth == _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _fields(self) -> Iterator[_Field]:
        """Yield the fields of a mapping, up to a second `apiVersion`, which `>>` has appended to the file."""
        has_version = False
        while not self.check_event(yaml.MappingEndEvent):
            if has_version and getattr(self.peek_event(), "value", None) == "apiVersion":
                return
            key = self._value()
            has_version |= key == "apiVersion"
            if key == "items" and self.check_event(yaml.SequenceStartEvent):
                self.get_event()
                yield _Field(key, self._items())
            else:
                yield _Field(key, self._value())

    def _items(self) -> Iterator[Any]:
        while not self.check_event(yaml.SequenceEndEvent):
            yield self._value()
        self.get_event()

    def _value(self) -> Any:
        self._text.read_for_value = 0
        return self.construct_document(self.compose_node(None, None))
