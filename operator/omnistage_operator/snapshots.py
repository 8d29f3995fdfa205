"""Reads a cluster's nodes and pods from what `kubectl get -o yaml` or `-o json` printed."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from omnistage_api import documents
from omnistage_api.errors import ManifestError, Problem
from omnistage_operator import inventory

MAX_BYTES = 256 << 20

_ADVICE = "save the output of `kubectl get nodes,pods -A -o json`"
_MAX_DEPTH = 4 * documents.MAX_DEPTH
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Snapshot(NamedTuple):
    nodes: list[inventory.Node]
    holds: list[inventory.Hold]


def load(data: bytes) -> Snapshot:
    snapshot = Snapshot([], [])
    for number, (kind, item) in enumerate(_objects(_parse(data)), 1):
        try:
            if kind == "Node":
                snapshot.nodes.append(inventory.node(item))
            elif kind == "Pod" and (hold := inventory.hold(item)):
                snapshot.holds.append(hold)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ManifestError(
                Problem(f"object {number}", f"not a whole {kind} ({cause}); {_ADVICE}")
            ) from None
    if not snapshot.nodes:
        raise ManifestError(Problem("", f"the file holds no Node; {_ADVICE}"))
    return snapshot


def _parse(data: bytes) -> list[Any]:
    """A manifest's reader would take minutes over a large cluster."""
    try:
        return [json.loads(data)]
    except (ValueError, RecursionError):
        pass
    try:
        depth = 0
        # libyaml's loader recurses with no limit of its own.
        for event in yaml.parse(data, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        return list(yaml.load_all(data, _Loader))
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
