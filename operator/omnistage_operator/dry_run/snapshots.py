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
_NEXT_JSON = re.compile(r"(?<=\})\s*\n(?=\{)")
_NEXT_YAML = re.compile(r"^(?=apiVersion: v1\r?\nitems:)", re.MULTILINE)


class Snapshot(NamedTuple):
    inventory: Inventory
    pipelines: list[Json]
    """The OmniPipelines in it, and their children."""


def load(data: bytes, table: devices.DeviceTable) -> Snapshot:
    counted, ours = cache.CapacityCache(table), {}
    where = ""
    try:
        for number, (kind, item) in enumerate(_objects(_parse(data)), 1):
            where, body = f"object {number}, a {kind}", item | {"kind": kind}
            if kind in cache.READERS:
                counted.see(body)
            if kind == "OmniPipeline" or ("metadata" in body and kube.label(body, names.PIPELINE)):
                ours[kind, body["metadata"].get("namespace"), kube.name_of(body)] = body
        where = "a Node"
        inventory = counted.inventory()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ManifestError(Problem(where, f"is not whole ({cause}); {_ADVICE}")) from None
    if not inventory.nodes:
        raise ManifestError(Problem("", f"the file holds no Node; {_ADVICE}"))
    return Snapshot(inventory, list(ours.values()))


def _parse(data: bytes) -> list[Any]:
    """One listing, or several appended with `>>`. A manifest's reader is too slow for a large cluster."""
    try:
        text = data.decode(json.detect_encoding(data))
        with contextlib.suppress(ValueError, RecursionError):
            return [json.loads(part) for part in _NEXT_JSON.split(text)]
        text = _NEXT_YAML.sub("---\n", text)
        depth = 0
        # libyaml's loader recurses with no limit of its own.
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        return list(yaml.load_all(text, yaml.CSafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        raise ManifestError(Problem("", f"not valid JSON or YAML: {' '.join(str(error).split())}")) from None


def _objects(parsed: list[Any]) -> Iterator[tuple[str, Any]]:
    """With their kinds. In a NodeList or a PodList from the API itself, only the list has one."""
    for document in parsed:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            implied = str(document.get("kind")).removesuffix("List")
            yield from (
                (str(item.get("kind", implied)), item) for item in document["items"] if isinstance(item, dict)
            )
        elif isinstance(document, dict):
            yield str(document.get("kind")), document
