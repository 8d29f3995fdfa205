"""Reads YAML as `kubectl` would, within limits, into plain JSON values."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from omnistage_api.errors import ManifestError, Problem

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """Keeps dates and `1:30` as text, reads `1e-5` as a number, and refuses a key that is set twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is set twice", key.start_mark)
                seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        return {str(key): value for key, value in mapping.items()}

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value or re.search("inf|nan", node.value, re.IGNORECASE):
            return node.value
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


_TAG = "tag:yaml.org,2002:"
_Loader.add_implicit_resolver(f"{_TAG}float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d{1,2}$"), None)
for _name in ("int", "float"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_number)
for _name in ("timestamp", "value", "binary", "set", "omap", "pairs"):
    _Loader.add_constructor(_TAG + _name, lambda loader, node: loader.construct_scalar(node))


def read(data: bytes) -> list[Any]:
    """The documents in `data`, which may be UTF-8 or UTF-16, without the empty ones."""
    if len(data) > MAX_BYTES:
        raise ManifestError(Problem("", f"the file is larger than {MAX_BYTES >> 20} MiB"))
    try:
        _check_size(data)
        return [document for document in yaml.load_all(data, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        at = f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ManifestError(Problem(at, f"not valid YAML: {error.problem}")) from None
    except yaml.reader.ReaderError as error:
        raise ManifestError(Problem(f"byte {error.position}", "not text; save the file as UTF-8")) from None
    except ValueError as error:
        raise ManifestError(Problem("", f"not valid YAML: {error}")) from None


def _check_size(data: bytes) -> None:
    """Measure the documents as they would be with aliases expanded, without expanding them."""
    total = 0
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor or ""] = total - start
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise ManifestError(Problem("", f"the alias *{event.anchor} is inside its own anchor"))
            total += sizes.get(event.anchor or "", 0)
        total += 1
        if len(opened) > MAX_DEPTH:
            raise ManifestError(Problem("", f"the file is nested more than {MAX_DEPTH} levels deep"))
        if total > MAX_VALUES:
            raise ManifestError(Problem("", f"the file holds more than {MAX_VALUES:,} values"))
