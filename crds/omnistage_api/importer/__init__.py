"""`omnistage import`: converts a vLLM-Omni deploy file into a manifest that needs no other file.

Modules, from the top layer down:

- `pipeline_name`: finds which pipeline a deploy file is for.
- `deploy_files`: reads a deploy file with its chain of `base_config` files.
- `legacy`: converts the older `stage_args` format.
- `respelling`: rewrites the values that `kubectl apply` would change.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from omnistage_api import API_VERSION, Json, catalogue, loader
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.importer import deploy_files, pipeline_name, respelling
from omnistage_api.resolved import resolve
from omnistage_api.validation import host_settings, spec_warnings

_MAX_NAME_LENGTH = 63


class Imported(NamedTuple):
    """The result of an import."""

    manifest: Json
    notes: list[Problem]
    """What was dropped, changed or guessed, and the manifest's warnings."""


def convert(
    data: bytes, path: Path, model: str, pipeline: str | None = None, name: str | None = None
) -> Imported:
    """Return the manifest for a deploy file. Its `base_config` is looked for beside `path`."""
    file = deploy_files.flatten(data, path)
    chosen, notes = pipeline_name.find(file, path, model, pipeline)
    spec: Json = {"model": model}
    if chosen not in catalogue.names():
        spec["runtime"] = "vllm-omni"
    if chosen:
        spec["pipeline"] = chosen
    values = respelling.with_spelt_nulls(
        {key: value for key, value in file.values.items() if key != "pipeline"}
    )
    # With an empty `deploy`, the manifest would use the pipeline's default deploy file. The imported file
    # must replace that default, so one harmless value is written.
    spec["deploy"] = values or {"async_chunk": True}
    manifest = {
        "apiVersion": API_VERSION,
        "kind": "OmniPipeline",
        "metadata": {"name": _object_name(path.stem, chosen or "") if name is None else name},
        "spec": spec,
    }
    try:
        resolved = resolve(loader.parse(manifest).spec)
    except ManifestError as error:
        raise ManifestError(*notes, *map(_in_file_terms, error.problems)) from None
    warnings = [*spec_warnings.warnings(resolved), *host_settings.warnings(resolved)]
    return Imported(manifest, [*file.notes, *notes, *_name_notes(name), *map(_in_file_terms, warnings)])


def _object_name(*candidates: str) -> str:
    """Return the first candidate that has a letter or a digit, as a name that is also valid for a Service."""
    names = (re.sub(r"[^a-z0-9]+", "-", candidate.lower()).strip("-") for candidate in candidates)
    name = next(filter(None, names), "pipeline")
    if not name[0].isalpha():
        name = f"omni-{name}"
    return name[:_MAX_NAME_LENGTH].rstrip("-")


def _name_notes(name: str | None) -> Iterator[Problem]:
    if name and _object_name(name) != re.sub("-+", "-", name):
        rule = f"starts with a letter, has no '.', and has at most {_MAX_NAME_LENGTH} characters"
        yield Problem("--name", f"the Service will get another name, since a Service's name {rule}")


def _in_file_terms(problem: Problem) -> Problem:
    """Return a problem of the manifest with the paths of the deploy file, or the command's flags."""
    flags = {
        "spec.model": "--model",
        "metadata.name": "--name",
        "spec.pipeline": "pipeline",
        "spec.deploy": "",
    }
    path = flags.get(problem.path, problem.path.removeprefix("spec.deploy."))
    return Problem(path, problem.message.replace("spec.deploy.", ""))
