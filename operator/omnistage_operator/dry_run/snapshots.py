"""Reads a cluster's objects from what `kubectl get -o yaml` or `-o json` printed."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from omnistage_api import Json, yaml_io
from omnistage_api.errors import ManifestError, Problem
from omnistage_operator import devices, kube, names
from omnistage_operator.capacity import cache
from omnistage_operator.capacity.inventory import Inventory

MAX_BYTES = 256 << 20

_ADVICE = "save the output of `kubectl get nodes,pods -A -o json`"
_MAX_DEPTH = 4 * yaml_io.MAX_DEPTH
# These match the start of a listing that was appended to the file with `>>`.
_NEXT_JSON = re.compile(r"(?<=\})\s*\n(?=\{)")
_NEXT_YAML = re.compile(r"^(?=apiVersion: v1\r?\nitems:)", re.MULTILINE)


class Snapshot(NamedTuple):
    """The state of a cluster that a dry run plans against."""

    inventory: Inventory
    pipelines: list[Json]
    """The OmniPipelines in it, and their children."""


def load(data: bytes, table: devices.DeviceTable) -> Snapshot:
    """Return the snapshot in a file's content. Raises ManifestError if it is malformed or has no Node."""
    capacity = cache.CapacityCache(table)
    pipeline_objects = {}
    where = ""
    try:
        for number, (kind, item) in enumerate(_objects(_parse(data)), 1):
            where = f"object {number}, a {kind}"
            body = item | {"kind": kind}
            if kind in cache.READERS:
                capacity.see(body)
            if kind == "OmniPipeline" or ("metadata" in body and kube.label(body, names.PIPELINE)):
                pipeline_objects[kind, body["metadata"].get("namespace"), kube.name_of(body)] = body
        # The cache parses the nodes only when the inventory is computed.
        where = "a Node"
        inventory = capacity.inventory()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ManifestError(Problem(where, f"is malformed ({cause}); {_ADVICE}")) from None
    if not inventory.nodes:
        raise ManifestError(Problem("", f"the file holds no Node; {_ADVICE}"))
    return Snapshot(inventory, list(pipeline_objects.values()))


def _parse(data: bytes) -> list[Any]:
    """Return the documents of one or more listings. `yaml_io` is too slow for a large cluster."""
    try:
        text = data.decode(json.detect_encoding(data))
        with contextlib.suppress(ValueError, RecursionError):
            return [json.loads(part) for part in _NEXT_JSON.split(text)]
        text = _NEXT_YAML.sub("---\n", text)
        _check_depth(text)
        return list(yaml.load_all(text, yaml.CSafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        raise ManifestError(Problem("", f"not valid JSON or YAML: {' '.join(str(error).split())}")) from None


def _check_depth(text: str) -> None:
    """Raise ValueError if the YAML is nested too deeply. libyaml's loader recurses with no limit."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")


def _objects(documents: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield each object with its kind. In a NodeList or a PodList from the API, only the list has a kind."""
    for document in documents:
        if not isinstance(document, dict):
            continue
        kind = str(document.get("kind"))
        if not isinstance(document.get("items"), list):
            yield kind, document
            continue
        for item in document["items"]:
            if isinstance(item, dict):
                yield str(item.get("kind", kind.removesuffix("List"))), item
