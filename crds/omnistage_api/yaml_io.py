"""Reads YAML or JSON as `kubectl` would, within limits, into plain JSON values.

Values are built straight from the parser's events, so a limit stops the work before an alias is expanded.
"""

import codecs
import json
import re
from typing import Any, NamedTuple

import yaml

from omnistage_api import yaml_scalars
from omnistage_api.errors import ManifestError, Problem

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_BLANK = r"(?:[^\S \t\n]|[\u200b\u2060])"
_ODD_BLANK = re.compile(rf"^[ -]*\t|{_BLANK}")
# Where YAML needs a real space: in the indentation, and after a key's colon.
_BLANK_IN_SYNTAX = re.compile(rf"^(?:[ -]*|[^#\"'\n]*:){_BLANK}")
# In an unquoted value, anywhere but between its words.
_BLANK_BESIDE_VALUE = re.compile(rf"(?:^-?|:){_BLANK}|{_BLANK}(?=#|$)")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def read(data: bytes, for_kubectl: bool = True) -> list[Any]:
    """Return the documents in `data`, which may be UTF-8 or UTF-16, without the empty ones.

    A deploy file is not `for_kubectl`: vLLM-Omni has its own scalars, and its `<<` never replaces a key.
    """
    return _read(data, for_kubectl, keeps_text=False)


def spellings(data: bytes, for_kubectl: bool = True) -> list[Any]:
    """Return the same documents as `read`, with each number and boolean as the text that was written."""
    return _read(data, for_kubectl, keeps_text=True)


def _read(data: bytes, for_kubectl: bool, keeps_text: bool) -> list[Any]:
    if len(data) > MAX_BYTES:
        raise ManifestError(Problem("", f"the file is larger than {MAX_BYTES >> 20} MiB; split it"))
    text = _json_as_yaml(_decode(data))
    try:
        return _Reader(text, for_kubectl, keeps_text).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(text, error) from None


def write(document: Any) -> str:
    """Return YAML that means the same to `read`, to kubectl and to PyYAML."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def text(self, value: str) -> yaml.ScalarNode:
        is_plain = yaml_scalars.read(value) == value and value.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", value, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.text)


def _decode(data: bytes) -> str:
    encoding = next((name for marks, name in _ENCODINGS.items() if data.startswith(marks)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _not_text(data[: error.start].decode(encoding, "replace")) from None
    # Files joined by `cat` keep a byte order mark each.
    text = re.sub(r"(?m)^\ufeff+", "", re.sub(r"\r\n?", "\n", text))
    if found := _UNPRINTABLE.search(text):
        raise _not_text(text[: found.start()])
    return text


def _not_text(before: str) -> ManifestError:
    line = before.count("\n") + 1
    return ManifestError(Problem(f"line {line}", "not text; save the file as UTF-8"))


def _json_as_yaml(text: str) -> str:
    """Return JSON text as YAML.

    The two differ in surrogate pairs, and in how several objects are separated.
    """
    rest = text.strip()
    if not rest.startswith("{"):
        return text
    decoder = json.JSONDecoder()
    objects = []
    start = 0
    try:
        while start < len(rest):
            end = decoder.raw_decode(rest, start)[1]
            objects.append(rest[start:end])
            start = next((index for index in range(end, len(rest)) if not rest[index].isspace()), len(rest))
    except (ValueError, RecursionError):
        return text
    return _JSON_STRING.sub(_without_surrogates, "\n--- ".join(objects))


def _without_surrogates(string: re.Match[str]) -> str:
    escaped = json.dumps(json.loads(string[0]), ensure_ascii=False)
    return re.sub(r"[^\x20-\x7e]", lambda found: f"\\U{ord(found[0]):08x}", escaped)


def _syntax_error(text: str, error: yaml.MarkedYAMLError) -> ManifestError:
    line_index = error.problem_mark.line if error.problem_mark else 0
    lines = text.split("\n")[: line_index + 1]
    # With no real space after it, a key is read as text, which may only fail many lines later.
    for number, line in enumerate(lines, 1):
        if found := _BLANK_IN_SYNTAX.search(line):
            return ManifestError(Problem(f"line {number}, column {found.end()}", _blank_remedy(found[0][-1])))
    # The parser may only notice on the next line that a key had no value.
    for line in reversed(lines[-2:]):
        if line.startswith("```"):
            return _error_at(error.problem_mark, "the file holds a Markdown fence; remove it")
        if found := _ODD_BLANK.search(line):
            return _error_at(error.problem_mark, _blank_remedy(found[0][-1]))
    remedy = "check the indentation and the quotes up to here"
    return _error_at(error.problem_mark, f"not valid YAML: {error.problem}; {remedy}")


def _blank_remedy(character: str) -> str:
    if character == "\t":
        return "a tab cannot indent YAML; use spaces"
    return f"U+{ord(character):04X} only looks like a space; replace it with one"


def _error_at(mark: Any, message: str) -> ManifestError:
    return ManifestError(Problem(f"line {mark.line + 1}, column {mark.column + 1}" if mark else "", message))


class _Anchored(NamedTuple):
    """The value of an anchor, with the size that each alias of it adds to the file."""

    value: Any
    values: int
    characters: int
    height: int


class _Reader:
    """Builds JSON values from the parser's events, and enforces the limits as it goes."""

    def __init__(self, text: str, for_kubectl: bool, keeps_text: bool) -> None:
        self._for_kubectl = for_kubectl
        self._keeps_text = keeps_text
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str | None, _Anchored] = {}
        # The totals so far, with every alias expanded.
        self._values = 0
        self._characters = 0
        self._deepest = 0

    def documents(self) -> list[Any]:
        roots = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        documents = [self._node(root, 0) for root in roots]
        return [document for document in documents if document is not None]

    def _node(self, event: yaml.NodeEvent, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _error_at(
                    event.start_mark, f"*{event.anchor} has no anchor that ends before it; add one"
                )
            anchored = self._anchors[event.anchor]
            self._count(event, anchored.values, anchored.characters, depth + anchored.height)
            return anchored.value
        values_before = self._values
        characters_before = self._characters
        deepest_before = self._deepest
        self._deepest = depth
        value = self._content(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value,
                values=self._values - values_before,
                characters=self._characters - characters_before,
                height=self._deepest - depth,
            )
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _content(self, event: yaml.NodeEvent, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, 1, len(event.value), depth)
            return self._scalar(event)
        self._count(event, 1, 0, depth + 1)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._node(item, depth + 1) for item in iter(self._next, None)]
        return self._mapping(depth + 1)

    def _scalar(self, event: yaml.ScalarEvent) -> yaml_scalars.Scalar:
        if not (_is_bare(event) or event.tag in yaml_scalars.TYPED_TAGS):
            return event.value
        if found := _BLANK_BESIDE_VALUE.search(event.value):
            raise _error_at(event.start_mark, _blank_remedy(found[0][-1]))
        read_scalar = yaml_scalars.read if self._for_kubectl else yaml_scalars.read_as_vllm_omni
        value = read_scalar(event.value)
        return event.value if self._keeps_text and value is not None else value

    def _next(self) -> Any:
        """Return the start of the next node, or None at the end of its list or mapping."""
        event = next(self._events)
        return event if isinstance(event, yaml.NodeEvent) else None

    def _mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for event in iter(self._next, None):
            key = _key(event, self._node(event, depth))
            value = self._node(self._next(), depth)
            if key == "<<" and _is_bare(event):
                merged |= _merged(event, value, own if self._for_kubectl else {})
            elif key in own:
                raise _error_at(event.start_mark, f"{key!r:.60} is set twice; keep one")
            else:
                own[key] = value
        return merged | own

    def _count(self, event: yaml.Event, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _error_at(event.start_mark, f"nested more than {MAX_DEPTH} levels deep; flatten it")
        if self._values > MAX_VALUES:
            raise _error_at(event.start_mark, f"the file holds more than {MAX_VALUES:,} values; split it")
        if self._characters > MAX_BYTES:
            message = f"aliases make the file larger than {MAX_BYTES >> 20} MiB; split it"
            raise _error_at(event.start_mark, message)


def _is_bare(event: yaml.NodeEvent) -> bool:
    """Return whether the node is a scalar with neither quotes nor a tag."""
    return isinstance(event, yaml.ScalarEvent) and not event.style and not event.tag


def _key(event: yaml.NodeEvent, key: Any) -> str:
    written = getattr(event, "value", key)
    if key is None or isinstance(key, dict | list):
        raise _error_at(event.start_mark, "a key must be text; quote it, or fill in the {{ template }}")
    if not isinstance(key, str) and str(written).lower() != yaml_scalars.as_text(key):
        raise _error_at(
            event.start_mark, f"YAML reads the key {written} as {yaml_scalars.as_text(key)}; quote it"
        )
    if isinstance(key, str) and _is_bare(event) and (found := _ODD_BLANK.search(key)):
        raise _error_at(event.start_mark, _blank_remedy(found[0][-1]))
    return key if isinstance(key, str) else yaml_scalars.as_text(key)


def _merged(event: yaml.NodeEvent, value: Any, earlier: dict[str, Any]) -> dict[str, Any]:
    sources = value if isinstance(value, list) else [value]
    if not all(isinstance(source, dict) for source in sources):
        raise _error_at(
            event.start_mark, "<< merges only mappings; give it an alias of one, or a list of them"
        )
    merged = {key: item for source in reversed(sources) for key, item in source.items()}
    # In YAML the earlier key takes precedence, but in kubectl the merged key does. So the file is ambiguous.
    if clash := next((key for key in merged if key in earlier), None):
        raise _error_at(event.start_mark, f"kubectl would let << replace {clash!r:.60}; move << above it")
    return merged
