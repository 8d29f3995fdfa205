"""Turns a vLLM-Omni deploy file, as its user holds it, into a manifest that needs no other file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from omnistage_api import API_VERSION, Json, catalogue, checks, errors, loading
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.importing import naming, reading


class Imported(NamedTuple):
    manifest: Json
    notes: list[Problem]
    """What was dropped, changed or guessed, and the manifest's warnings."""


def convert(
    data: bytes, path: Path, model: str, pipeline: str | None = None, name: str | None = None
) -> Imported:
    """`data` is the file at `path`, beside which its `base_config` is looked for."""
    file = reading.flatten(data, path)
    chosen, notes = naming.pipeline(file, path, model, pipeline)
    spec: Json = {"model": model}
    if chosen not in catalogue.names():
        spec["runtime"] = "vllm-omni"
    if chosen:
        spec["pipeline"] = chosen
    # With no values at all, the manifest would take the pipeline's own file, which this one replaces.
    spec["deploy"] = {key: value for key, value in file.values.items() if key != "pipeline"} or {
        "async_chunk": True
    }
    manifest = {
        "apiVersion": API_VERSION,
        "kind": "OmniPipeline",
        "metadata": {"name": _object_name(path.stem, chosen or "") if name is None else name},
        "spec": spec,
    }
    try:
        warnings = checks.warnings(loading.parse(manifest).spec)
    except ManifestError as error:
        raise ManifestError(*notes, *map(_in_file_terms, error.problems)) from None
    return Imported(
        manifest, [*file.notes, *notes, *_fragile_nulls(file.values), *map(_in_file_terms, warnings)]
    )


def _fragile_nulls(values: Json) -> Iterator[Problem]:
    for steps in _nulls(values, ()):
        # Directly in the file or in a stage, a null has already done its work, on the base_config.
        if len(steps) > 3:
            message = "a plain `kubectl apply` removes this null; to keep it, add --server-side"
            yield Problem(errors.path(steps), message)


def _nulls(node: Any, steps: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if node is None and isinstance(steps[-1], str):
        yield steps
    elif isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _nulls(child, (*steps, step))


def _object_name(*wishes: str) -> str:
    names = (re.sub(r"[^a-z0-9]+", "-", wish.lower())[:63].strip("-") for wish in wishes)
    return next(filter(None, names), "pipeline")


def _in_file_terms(problem: Problem) -> Problem:
    flags = {
        "spec.model": "--model",
        "metadata.name": "--name",
        "spec.pipeline": "pipeline",
        "spec.deploy": "",
    }
    path = flags.get(problem.path, problem.path.removeprefix("spec.deploy."))
    return Problem(path, problem.message.replace("spec.deploy.", ""))
