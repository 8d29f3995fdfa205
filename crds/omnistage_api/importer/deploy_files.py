"""Reads a deploy file and its chain of `base_config` files into one set of values."""

import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from omnistage_api import Json, catalogue, errors, loader, yaml_io
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.importer import legacy, respelling
from omnistage_api.platforms import Platform
from omnistage_api.resolution import merging
from omnistage_api.v1alpha1 import deploy

MAX_FILES = 16

# Top-level keys that start with these only hold YAML anchors.
_ANCHOR_PREFIXES = ("x-", "_", ".")


class FlattenedFile(NamedTuple):
    """A deploy file's values merged with those of its bases, and notes on what was dropped or changed."""

    values: Json
    notes: list[Problem]
    shipped_base: str | None = None
    """The file of the catalogue at which its chain of bases ends."""
    legacy_topology: legacy.LegacyTopology | None = None
    """The stages, if the file or a base has the older format."""


def flatten(data: bytes, path: Path, children: tuple[Path, ...] = ()) -> FlattenedFile:
    """Return the file with its bases merged in.

    `children` are the files whose chain of `base_config` has led to this file.
    """
    file = _read_one(data)
    base = file.values.pop("base_config", None)
    if base is None:
        return file
    parent = _parent(base, path, (*children, path))
    values = merging.inherit(parent.values, file.values)
    return FlattenedFile(
        values, parent.notes + file.notes, parent.shipped_base, file.legacy_topology or parent.legacy_topology
    )


def _parent(base: str, child: Path, chain: tuple[Path, ...]) -> FlattenedFile:
    path = child.parent / base
    # Unlike Path.is_file, this is False for any name that the system cannot look up.
    if not os.path.isfile(path):  # noqa: PTH113
        return _shipped(base)
    if path.resolve() in [file.resolve() for file in chain]:
        cycle = " -> ".join(file.name for file in (*chain, path))
        remedy = "to build on the file that vLLM-Omni ships, rename yours"
        hint = remedy if path.name in catalogue.current().files else "remove one base_config"
        raise ManifestError(Problem("base_config", f"makes a cycle, {cycle}; {hint}"))
    if len(chain) == MAX_FILES:
        raise ManifestError(
            Problem("base_config", f"makes a chain of more than {MAX_FILES} files; join some")
        )
    try:
        with path.open("rb") as opened:
            parent = flatten(opened.read(yaml_io.MAX_BYTES + 1), path, chain)
    except OSError as error:
        raise ManifestError(Problem("base_config", f"{path}: {error.strerror}")) from None
    except ManifestError as error:
        raise ManifestError(*_in_file(base, error.problems)) from None
    return parent._replace(notes=_in_file(base, parent.notes))


def _in_file(file: str, problems: Iterable[Problem]) -> list[Problem]:
    return [Problem(f"{file}: {path}" if path else file, message) for path, message in problems]


def _shipped(base: str) -> FlattenedFile:
    known = catalogue.current()
    name = PureWindowsPath(base).name
    if name not in known.files:
        hint = errors.did_you_mean(name, known.files) or "put it there"
        message = f"{base!r} is not beside this file, and vLLM-Omni {known.version} does not ship it; {hint}"
        raise ManifestError(Problem("base_config", message))
    note = Problem("base_config", f"{base} is not here, so the one from vLLM-Omni {known.version} is used")
    return FlattenedFile(merging.with_shipped_base({"base_config": name}), [note], name)


def _read_one(data: bytes) -> FlattenedFile:
    found = yaml_io.read(data, for_kubectl=False)
    if len(found) != 1 or not isinstance(found[0], dict):
        raise ManifestError(
            Problem("", "a deploy file is one mapping, with keys such as stages or base_config")
        )
    values: Json = found[0]
    if "kind" in values and "apiVersion" in values:
        raise ManifestError(
            Problem("", "this is a Kubernetes manifest, not a deploy file; use `omnistage plan`")
        )
    notes: list[Problem] = []
    values = respelling.with_vllm_omni_scalars(values, yaml_io.spellings(data, for_kubectl=False)[0], notes)
    legacy_topology = None
    if "stage_args" in values:
        values, legacy_topology = legacy.convert(values, notes)
    values = _normalized(values, notes)
    try:
        deploy.Deploy.model_validate(values)
    except ValidationError as error:
        raise ManifestError(*loader.to_problems(error)) from None
    if values and not values.keys() & {*deploy.Deploy.model_fields, "forced_aligner"}:
        hint = (
            errors.did_you_mean(next(iter(values)), deploy.Deploy.model_fields)
            or "check that it is the right one"
        )
        raise ManifestError(Problem("", f"the file has none of a deploy file's keys; {hint}"))
    return FlattenedFile(values, notes, None, legacy_topology)


def _normalized(values: Json, notes: list[Problem]) -> Json:
    """Return the values in the forms that the schema takes. Any others are left for the schema to reject."""
    result: Json = {}
    for key, value in values.items():
        if key.startswith(_ANCHOR_PREFIXES):
            notes.append(Problem(key, "dropped: vLLM-Omni ignores it, and its anchors are now written out"))
        elif key == "stages" and isinstance(value, list):
            result[key] = [_with_text_devices(stage) for stage in value]
        elif key == "platforms" and isinstance(value, dict):
            result[key] = _overlays(value, notes)
        elif value is not None or key not in ("stages", "platforms", "connectors"):
            result[key] = value
    return result


def _overlays(given: Json, notes: list[Problem]) -> Json:
    overlays = {}
    for platform, overlay in given.items():
        path = f"platforms.{platform}"
        if platform not in get_args(Platform):
            hint = errors.suggest_or_list(platform, get_args(Platform))
            notes.append(Problem(path, f"dropped: no platform has this name; {hint}"))
        elif isinstance(overlay, dict):
            overlays[platform] = {key: value for key, value in overlay.items() if value is not None}
            stages = overlay.get("stages")
            if isinstance(stages, list):
                overlays[platform]["stages"] = [_with_text_devices(stage) for stage in stages]
                notes += _lost_nulls(path, stages)
        elif overlay is not None:
            overlays[platform] = overlay
    return overlays


def _lost_nulls(path: str, stages: list[Any]) -> list[Problem]:
    """Return a note for each null in an overlay's stages that will have no effect.

    vLLM-Omni would unset the value, but the API server removes a null from a field of the schema.
    """
    return [
        Problem(f"{path}.stages[{index}].{key}", "dropped: null cannot unset this key; write the value")
        for index, stage in enumerate(stages)
        if isinstance(stage, dict)
        for key, value in stage.items()
        if value is None and key in deploy.StageKeys.model_fields and key not in ("devices", "env")
    ]


def _with_text_devices(stage: Any) -> Any:
    if not isinstance(stage, dict):
        return stage
    result = dict(stage)
    if "runtime" in stage:
        result["runtime"] = _with_text_devices(stage["runtime"])
    devices = stage.get("devices")
    if devices is not None:
        parts = devices if isinstance(devices, list) else str(devices).split(",")
        result["devices"] = ",".join(str(part).strip() for part in parts)
    return result
