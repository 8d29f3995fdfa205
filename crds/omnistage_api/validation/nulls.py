"""Finds the nulls in deploy values that would not have their intended effect.

A null can unset an inherited engine key, or pass None to the engine. A plain `kubectl apply` removes it, and
a field of the schema reads it as absent. `deploy.NULL` is the spelling that survives both.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from omnistage_api import Json, catalogue, errors, json_tree
from omnistage_api.errors import Problem
from omnistage_api.json_tree import Steps
from omnistage_api.resolution import sizing
from omnistage_api.resolved import ResolvedPipeline, resolve
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import field_paths
from omnistage_api.validation.field_paths import Variant

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FIELDS_WITH_DEPLOY_VALUES = ("deploy", "stageOverrides", "placement", "stages")
_FLATTENED_KEYS = ("engine_args", "engine_extras", "runtime")
# In these mappings, a null and an absent key mean the same.
_OPTIONAL_ENTRIES = ("env", "default_sampling_params", "parallel_config", *sizing.CONNECTOR_KEYS)
_RESPELL = f"a null here is removed or ignored on its way to the engine; write {deploy.NULL} in its place"
_WRITE_VALUE = "null cannot unset this key, so the inherited value would stay; write the value that you want"
_NOT_IN_OVERRIDES = "an override cannot unset a key; do that in spec.deploy.stages"
_ABSENT = object()


class _WrittenEntry(NamedTuple):
    path: str
    stage_id: int
    variants: Sequence[Variant]
    """The variants in which this entry applies."""
    is_override: bool = False


def problems(document: Json, resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the nulls that the manifest's author wrote, and that have no effect in the resolved pipeline."""
    return _lost_nulls(_as_applied(document), resolved)


def warnings(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the nulls that have an effect in the spec, and that a plain `kubectl apply` would lose."""
    written = resolved.spec.model_dump(exclude_defaults=True)
    sent = json_tree.without_nulls(written)
    if sent != written:
        stored = catalogue.pinned(PipelineSpec.model_validate(sent), resolved.sources.catalogue)
        message = f"a plain `kubectl apply` removes this null; write {deploy.NULL} in its place"
        for problem in _lost_nulls(written, resolve(stored)):
            yield Problem(problem.path, message)


def _as_applied(document: Json) -> Json:
    """Return the spec with the nulls that kubectl removed.

    They are in the last-applied annotation, which is used only if it still matches the spec.
    """
    stored: Json = document["spec"]
    recorded = (document["metadata"].get("annotations") or {}).get(_LAST_APPLIED) or "{}"
    with contextlib.suppress(AttributeError, KeyError, RecursionError, TypeError, ValueError):
        recorded_spec = json.loads(recorded)["spec"]
        applied = {key: recorded_spec.get(key) for key in _FIELDS_WITH_DEPLOY_VALUES}
        if json_tree.without_nulls(stored | applied) == json_tree.without_nulls(stored):
            return stored | applied
    return stored


def _lost_nulls(written: Json, resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the nulls of the spec `written` whose effect is missing from `resolved`."""
    if not any(value in (None, deploy.NULL) for _, value in json_tree.walk(written)):
        return
    nodes = json_tree.by_path(written, ("spec",))
    kept = json_tree.by_path(resolved.spec.model_dump(exclude_defaults=True), ("spec",))
    for layer_path, _, accelerator in _deploy_layers(resolved.spec):
        for path, steps in _nulls_under(layer_path, nodes):
            is_connector_setting = steps[0] == "connectors" and len(steps) > 3
            is_setting = steps[0] in sizing.PIPELINE_WIDE_KEYS or is_connector_setting
            if not is_setting or path in kept:
                continue
            if _is_set(_value_at(resolved.deploy_values(accelerator), steps)):
                yield Problem(path, _RESPELL if len(steps) > 1 else _WRITE_VALUE)
    for entry in _stage_entries(resolved):
        for path, steps in _nulls_under(entry.path, nodes):
            # As in vLLM-Omni, an override that is null overrides nothing. Only `NULL` asks to unset the key.
            if entry.is_override and len(steps) == 1:
                if nodes[path] == deploy.NULL:
                    yield Problem(path, _NOT_IN_OVERRIDES)
            elif path not in kept and (remedy := _remedy(resolved, entry, steps)):
                yield Problem(path, remedy)


def _nulls_under(path: str, nodes: Json) -> Iterator[tuple[str, Steps]]:
    """Yield each key under `path` whose value is null, as its whole path and as its steps from `path`."""
    for steps, value in json_tree.walk(nodes.get(path)):
        if steps and isinstance(steps[-1], str) and value in (None, deploy.NULL):
            yield errors.field_path((path, *steps)), steps


def _remedy(resolved: ResolvedPipeline, entry: _WrittenEntry, written: Steps) -> str | None:
    """Return what to write in place of a stage's null, or None if the null has its intended effect."""
    steps = written[1:] if written[0] in _FLATTENED_KEYS else written
    if not steps:
        return None
    is_nested = len(steps) > 1
    is_optional = steps[0] in _OPTIONAL_ENTRIES
    if is_optional and not is_nested:
        return None
    stages = [resolved.sizing(*variant).stages[entry.stage_id] for variant in entry.variants]
    final_values = [_value_at(_final_settings(stage), steps) for stage in stages]
    if any(map(_is_set, final_values)):
        is_schema_field = not is_nested and steps[0] in deploy.StageKeys.model_fields
        return _WRITE_VALUE if is_schema_field else _RESPELL
    if is_nested and not is_optional and _ABSENT in final_values:
        return _RESPELL
    return None


def _final_settings(stage: sizing.SizedStage) -> Json:
    return stage.engine_args | {"env": stage.env, "default_sampling_params": stage.written_sampling}


def _value_at(node: Any, steps: Steps) -> Any:
    for step in steps:
        try:
            node = node[step]
        except (LookupError, TypeError):
            return _ABSENT
    return node


def _is_set(value: Any) -> bool:
    return value is not None and value is not _ABSENT


def _deploy_layers(spec: PipelineSpec) -> Iterator[tuple[str, deploy.Deploy, Accelerator | None]]:
    """Yield each deploy layer with its path, and with the accelerator entry that it belongs to."""
    yield "spec.deploy", spec.deploy, None
    for path, accelerator in field_paths.accelerators(spec):
        yield f"{path}.deploy", accelerator.deploy, accelerator


def _stage_entries(resolved: ResolvedPipeline) -> Iterator[_WrittenEntry]:
    for layer_path, layer, accelerator in _deploy_layers(resolved.spec):
        for path, platform, entries in field_paths.stage_lists(layer_path, layer):
            for index, entry in enumerate(entries):
                yield _WrittenEntry(f"{path}[{index}]", entry.stage_id, [Variant(platform, accelerator)])
    all_variants = list(field_paths.variants(resolved))
    for stage_id in resolved.spec.stage_overrides:
        yield _WrittenEntry(f"spec.stageOverrides.{stage_id}", int(stage_id), all_variants, is_override=True)
