"""Warnings about settings that suit the author's own machine, but not a pod: paths and device variables.

`omnistage run` has no pod, so these are apart from the warnings that hold everywhere.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from omnistage_api import Json, platforms
from omnistage_api.errors import Problem
from omnistage_api.resolution import sizing
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import field_paths

_MAX_WARNINGS = 20
_MODEL_CACHE = PurePosixPath("/models")
_IN_EVERY_POD = (PurePosixPath("/tmp"), PurePosixPath("/dev"))
_PATH_KEYS = ("model", "tokenizer", "model_weights", "spec_model", "HF_HOME", "HF_HUB_CACHE")
_PATH_SUFFIXES = ("_path", "_dir")
_DEVICE_VARIABLES = {vendor.visibility for vendor in platforms.VENDORS.values()}


def warnings(resolved: ResolvedPipeline, chart_templates: Sequence[Json] = ()) -> list[Problem]:
    """Return the warnings for a spec whose pods also get these templates from the Helm values."""
    spec = resolved.spec
    found = itertools.chain(_unmounted(spec, chart_templates), _device_variables(spec))
    return list(dict.fromkeys(found))[:_MAX_WARNINGS]


def _unmounted(spec: PipelineSpec, chart_templates: Sequence[Json]) -> Iterator[Problem]:
    for stage in sizing.of(spec).stages:
        entries = field_paths.candidates(spec, stage.name)
        templates = [*chart_templates, spec.pod_template, spec.options(stage.name).pod_template]
        templates += [entry.pod_template for entry in entries]
        for field, path in _paths(spec, stage):
            if not _is_provided(spec, PurePosixPath(path), templates, entries):
                remedy = "mount one with spec.podTemplate"
                if PurePosixPath(path).is_relative_to(_MODEL_CACHE):
                    remedy = f"{_MODEL_CACHE} is empty unless spec.modelCache.claimName names one"
                yield Problem(field, f"no volume of the pod holds {path:.200}; {remedy}")


def _paths(spec: PipelineSpec, stage: sizing.Stage) -> Iterator[tuple[str, str]]:
    """Yield each path that the stage uses, with the field that holds it."""
    values = {}
    if stage.topology.model:
        values[f"spec.topology.stages[{stage.id}].model"] = stage.topology.model
    elif "model" not in stage.engine_args:
        values["spec.model"] = spec.model
    entry = field_paths.locate(spec, None, None, [stage.id])[1]
    for prefix, keys in ((entry, stage.engine_args), (f"{entry}.env", stage.env)):
        for key, value in keys.items():
            if key in _PATH_KEYS or key.endswith(_PATH_SUFFIXES):
                is_pipeline_wide = key in sizing.PIPELINE_WIDE and getattr(spec.deploy, key) == value
                values[f"spec.deploy.{key}" if is_pipeline_wide else f"{prefix}.{key}"] = value
    for field, value in values.items():
        if isinstance(value, str) and value.startswith(("/", "./", "../", "~")):
            yield field, value


def _is_provided(
    spec: PipelineSpec, path: PurePosixPath, templates: Sequence[Json], entries: Sequence[Accelerator]
) -> bool:
    """Return whether the path may exist. An init container that mounts a volume may fill it."""
    folders = list(_IN_EVERY_POD)
    for template in templates:
        pod = template.get("spec") or {}
        for container in (*(pod.get("containers") or ()), *(pod.get("initContainers") or ())):
            mounts = container.get("volumeMounts") or ()
            folders += [PurePosixPath(mount["mountPath"]) for mount in mounts]
            folders += [_MODEL_CACHE for mount in mounts if mount.get("name") == "models"]
        folders += [_MODEL_CACHE for volume in pod.get("volumes") or () if volume["name"] == "models"]
    if any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in folders):
        return True
    if path.is_relative_to(_MODEL_CACHE):
        return spec.model_cache.claim_name is not None
    return any(entry.image for entry in entries)


def _device_variables(spec: PipelineSpec) -> Iterator[Problem]:
    for path, _, keys in field_paths.entries(spec):
        for name in sorted(_DEVICE_VARIABLES & (keys.get("env") or {}).keys()):
            message = "Kubernetes picks the devices, and a pod numbers its own from 0; set devices instead"
            yield Problem(f"{path}.env.{name}", message)
