"""Manifests for the tests: the shipped ones, and edits of one that sets every field."""

import json
import re
from pathlib import Path

import pytest
import yaml

from omnistage_api import loading
from omnistage_api.errors import ManifestError

ROOT = Path(__file__).parents[2]
FULL_FILE = Path(__file__).with_name("full.yaml")
SHIPPED = sorted(path for path in (ROOT / "deploy").glob("*.yaml") if path.name != "kind.yaml")
REMOVED = object()

_FULL = json.dumps(yaml.safe_load(FULL_FILE.read_text()))


def full(edits=None):
    """full.yaml, with each value of `edits` put at its path, such as `spec.stages[0].name`."""
    manifest = json.loads(_FULL)
    for path, value in (edits or {}).items():
        put(
            manifest,
            [int(step) if step.isdigit() else step for step in re.findall(r"[^.\[\]]+", path)],
            value,
        )
    return manifest


def put(node, steps, value):
    *parents, last = steps
    for step in parents:
        node = node[step]
    if value is REMOVED:
        del node[last]
    elif isinstance(node, list):
        node[last : last + 1] = [value]
    else:
        node[last] = value


def spec(edits=None):
    return loading.parse(full(edits)).spec


def problems(manifest):
    """Why the loader refuses the manifest, as messages by path."""
    with pytest.raises(ManifestError) as refusal:
        loading.parse(manifest)
    return dict(refusal.value.problems)


def refusal(data):
    """What a user reads when the file is refused."""
    with pytest.raises(ManifestError) as refusal:
        loading.load(data.encode() if isinstance(data, str) else data)
    return str(refusal.value)
