"""Reads a cluster's nodes and pods from what `kubectl get -o yaml` or `-o json` printed."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from omnistage_api import documents
from omnistage_api.errors import ManifestError, Problem
from omnistage_operator import inventory

MAX_BYTES = 256 << 20

_ADVICE = "save the output of `kubectl get nodes,pods -A -o json`"
_MAX_DEPTH = 4 * documents.MAX_DEPTH
_NEXT_JSON = re.compile(r"(?<=\})\s*\n(?=\{)")
_NEXT_YAML = re.compile(r"^(?=apiVersion: v1\r?\nitems:)", re.MULTILINE)


class Snapshot(NamedTuple):
    nodes: list[inventory.Node]
    holds: list[inventory.Hold]


def load(data: bytes) -> Snapshot:
    nodes: dict[str, inventory.Node] = {}
    holds: dict[tuple[str, str], inventory.Hold] = {}
    for number, (kind, item) in enumerate(_objects(_parse(data)), 1):
        try:
            if kind == "Node":
                nodes[item["metadata"]["name"]] = inventory.node(item)
            elif kind == "Pod" and (hold := inventory.hold(item)):
                holds[item["metadata"].get("namespace"), item["metadata"]["name"]] = hold
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            problem = Problem(f"object {number}", f"not a whole {kind} ({cause}); {_ADVICE}")
            raise ManifestError(problem) from None
    if not nodes:
        raise ManifestError(Problem("", f"the file holds no Node; {_ADVICE}"))
    return Snapshot(list(nodes.values()), list(holds.values()))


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


def _objects(parsed: list[Any]) -> Iterator[tuple[object, Any]]:
    """With their kinds. In a NodeList or a PodList from the API itself, only the list has one."""
    for document in parsed:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            implied = str(document.get("kind")).removesuffix("List")
            yield from (
                (item.get("kind", implied), item) for item in document["items"] if isinstance(item, dict)
            )
        elif isinstance(document, dict):
            yield document.get("kind"), document
