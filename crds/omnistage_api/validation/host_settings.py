"""Warns of settings that suit the author's own machine but not a pod: file paths and device variables.

They are separate from `spec_warnings`, because they do not apply to `omnistage run`, which has no pods.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from omnistage_api import Json, platforms
from omnistage_api.errors import MAX_PROBLEMS_OF_A_KIND, Problem
from omnistage_api.resolution.sizing import PIPELINE_WIDE_KEYS, SizedStage
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import field_paths

_MODEL_CACHE = PurePosixPath("/models")
_IN_EVERY_POD = (PurePosixPath("/tmp"), PurePosixPath("/dev"))
_PATH_KEYS = ("model", "tokenizer", "model_weights", "spec_model", "HF_HOME", "HF_HUB_CACHE")
_PATH_SUFFIXES = ("_path", "_dir")
_DEVICE_VARIABLES = {vendor.visibility for vendor in platforms.VENDORS.values()}


def warnings(resolved: ResolvedPipeline, chart_templates: Sequence[Json] = ()) -> list[Problem]:
    """Return the warnings for a spec whose pods also get these templates from the Helm values."""
    found = itertools.chain(_unmounted_paths(resolved, chart_templates), _device_variables(resolved.spec))
    return list(dict.fromkeys(found))[:MAX_PROBLEMS_OF_A_KIND]


def _unmounted_paths(resolved: ResolvedPipeline, chart_templates: Sequence[Json]) -> Iterator[Problem]:
    spec = resolved.spec
    for stage in resolved.sizing().stages:
        entries = resolved.candidate_entries(stage.name)
        templates = [*chart_templates, spec.pod_template, spec.options(stage.name).pod_template]
        templates += [entry.pod_template for entry in entries]
        for field, path in _file_paths(resolved, stage):
            if not _may_exist(spec, PurePosixPath(path), templates, entries):
                remedy = "mount one with spec.podTemplate"
                if PurePosixPath(path).is_relative_to(_MODEL_CACHE):
                    remedy = f"{_MODEL_CACHE} is empty unless spec.modelCache.claimName names one"
                yield Problem(field, f"no volume of the pod holds {path:.200}; {remedy}")


def _file_paths(resolved: ResolvedPipeline, stage: SizedStage) -> Iterator[tuple[str, str]]:
    """Yield each field that gives the stage a file path, with that path."""
    spec = resolved.spec
    values = {}
    if stage.topology.model:
        values[f"spec.topology.stages[{stage.id}].model"] = stage.topology.model
    elif "model" not in stage.engine_args:
        values["spec.model"] = spec.model
    entry_path = field_paths.stage_path(resolved, stage.id)
    for prefix, keys in ((entry_path, stage.engine_args), (f"{entry_path}.env", stage.env)):
        for key, value in keys.items():
            if key in _PATH_KEYS or key.endswith(_PATH_SUFFIXES):
                is_pipeline_wide = key in PIPELINE_WIDE_KEYS and getattr(spec.deploy, key) == value
                values[f"spec.deploy.{key}" if is_pipeline_wide else f"{prefix}.{key}"] = value
    for field, value in values.items():
        if isinstance(value, str) and value.startswith(("/", "./", "../", "~")):
            yield field, value


def _may_exist(
    spec: PipelineSpec, path: PurePosixPath, templates: Sequence[Json], entries: Sequence[Accelerator]
) -> bool:
    """Return whether a volume, or an image that the spec names, may have the path."""
    folders = list(_IN_EVERY_POD)
    for template in templates:
        folders += _mounted_folders(template.get("spec") or {})
    if any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in folders):
        return True
    if path.is_relative_to(_MODEL_CACHE):
        return spec.model_cache.claim_name is not None
    return any(entry.image for entry in entries)


def _mounted_folders(pod: Json) -> Iterator[PurePosixPath]:
    """Yield the folders that a template may fill. An init container that mounts a volume may write to it."""
    for container in (*(pod.get("containers") or ()), *(pod.get("initContainers") or ())):
        for mount in container.get("volumeMounts") or ():
            yield PurePosixPath(mount["mountPath"])
            if mount.get("name") == "models":
                yield _MODEL_CACHE
    if any(volume["name"] == "models" for volume in pod.get("volumes") or ()):
        yield _MODEL_CACHE


def _device_variables(spec: PipelineSpec) -> Iterator[Problem]:
    for path, _, keys in field_paths.stage_entries(spec):
        for name in sorted(_DEVICE_VARIABLES & (keys.get("env") or {}).keys()):
            message = "Kubernetes picks the devices, and a pod numbers its own from 0; set devices instead"
            yield Problem(f"{path}.env.{name}", message)
