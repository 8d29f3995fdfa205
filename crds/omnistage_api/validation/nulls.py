"""Finds the nulls in deploy values that would not do what they say.

A null can unset an inherited engine key, or give None to the engine. A plain `kubectl apply` removes it, and
a field of the schema reads it as absent. `deploy.NULL` is the spelling that survives both.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from omnistage_api import Json, catalogue, errors, json_tree
from omnistage_api.errors import Problem
from omnistage_api.platforms import Platform
from omnistage_api.resolution import sizing, sources
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import field_paths

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FIELDS_WITH_DEPLOY_VALUES = ("deploy", "stageOverrides", "placement", "stages")
_CONTAINERS = ("engine_args", "engine_extras", "runtime")
# In these mappings, a null and an absent key mean the same.
_OPTIONAL_ENTRIES = ("env", "default_sampling_params", "parallel_config", *sizing.WIRING)
_RESPELL = f"a null here is removed or ignored on its way to the engine; write {deploy.NULL} in its place"
_WRITE_VALUE = "null cannot unset this key, so the inherited value would stay; write the value that you want"
_NOT_IN_OVERRIDES = "an override cannot unset a key; do that in spec.deploy.stages"
_ABSENT = object()

_Resolve = Callable[[], list[Json]]


class _StageEntry(NamedTuple):
    path: str
    stage_id: int
    resolvers: list[_Resolve]
    """Each gives the stages' settings on one platform where this entry applies."""
    is_override: bool = False


def problems(document: Json, spec: PipelineSpec) -> Iterator[Problem]:
    """Yield the nulls that the manifest's author wrote, and that `spec` does not carry out."""
    return _lost(_as_applied(document), spec)


def warnings(spec: PipelineSpec) -> Iterator[Problem]:
    """Yield the nulls that `spec` carries out, and that a plain `kubectl apply` would lose."""
    written = spec.model_dump(exclude_defaults=True)
    sent = json_tree.without_nulls(written)
    if sent != written:
        stored = catalogue.pinned(PipelineSpec.model_validate(sent), catalogue.for_spec(spec))
        message = f"a plain `kubectl apply` removes this null; write {deploy.NULL} in its place"
        yield from (Problem(path, message) for path, _ in _lost(written, stored))


def _as_applied(document: Json) -> Json:
    """Return the spec with the nulls that kubectl removed. Its annotation has them, unless that is stale."""
    stored: Json = document["spec"]
    recorded = (document["metadata"].get("annotations") or {}).get(_LAST_APPLIED) or "{}"
    with contextlib.suppress(AttributeError, KeyError, RecursionError, TypeError, ValueError):
        applied = {key: json.loads(recorded)["spec"].get(key) for key in _FIELDS_WITH_DEPLOY_VALUES}
        if json_tree.without_nulls(stored | applied) == json_tree.without_nulls(stored):
            return stored | applied
    return stored


def _lost(written: Json, spec: PipelineSpec) -> Iterator[Problem]:
    if not any(value in (None, deploy.NULL) for _, value in json_tree.walk(written)):
        return
    nodes = json_tree.by_path(written, ("spec",))
    kept = json_tree.by_path(spec.model_dump(exclude_defaults=True), ("spec",))
    for path, _, accelerator in _deploys(spec):
        if not nodes.get(path):
            continue
        resolved = sources.deploy_values(spec, accelerator)
        for at, steps in _nulls(path, nodes):
            is_setting = steps[0] in sizing.PIPELINE_WIDE or (steps[0] == "connectors" and len(steps) > 3)
            if is_setting and at not in kept and _is_set(_at(resolved, steps)):
                yield Problem(at, _RESPELL if len(steps) > 1 else _WRITE_VALUE)
    for entry in _stage_entries(spec):
        for at, steps in _nulls(entry.path, nodes):
            # As in vLLM-Omni, an override that is null overrides nothing. Only `NULL` asks for more.
            if entry.is_override and len(steps) == 1:
                if nodes[at] == deploy.NULL:
                    yield Problem(at, _NOT_IN_OVERRIDES)
            elif at not in kept and (message := _remedy(entry, steps)):
                yield Problem(at, message)


def _nulls(path: str, nodes: Json) -> Iterator[tuple[str, json_tree.Steps]]:
    for steps, value in json_tree.walk(nodes.get(path)):
        if steps and isinstance(steps[-1], str) and value in (None, deploy.NULL):
            yield errors.field_path((path, *steps)), steps


def _remedy(entry: _StageEntry, written: json_tree.Steps) -> str | None:
    """Return what to write in place of a stage's null, or None if the stage gets what the null says."""
    steps = written[1:] if written[0] in _CONTAINERS else written
    is_nested = len(steps) > 1
    if not steps or (steps[0] in _OPTIONAL_ENTRIES and not is_nested):
        return None
    found = [_at(resolve()[entry.stage_id], steps) for resolve in entry.resolvers]
    if any(map(_is_set, found)):
        is_typed = not is_nested and steps[0] in deploy.Tuning.model_fields
        return _WRITE_VALUE if is_typed else _RESPELL
    return _RESPELL if is_nested and steps[0] not in _OPTIONAL_ENTRIES and _ABSENT in found else None


def _settings(stage: sizing.Stage) -> Json:
    return stage.engine_args | {"env": stage.env, "default_sampling_params": stage.written_sampling}


def _at(node: Any, steps: json_tree.Steps) -> Any:
    for step in steps:
        try:
            node = node[step]
        except (LookupError, TypeError):
            return _ABSENT
    return node


def _is_set(value: Any) -> bool:
    return value is not None and value is not _ABSENT


def _deploys(spec: PipelineSpec) -> Iterator[tuple[str, deploy.Deploy, Accelerator | None]]:
    yield "spec.deploy", spec.deploy, None
    for path, accelerator in field_paths.accelerators(spec):
        yield f"{path}.deploy", accelerator.deploy, accelerator


def _stage_entries(spec: PipelineSpec) -> Iterator[_StageEntry]:
    def resolver(platform: Platform | None, accelerator: Accelerator | None) -> _Resolve:
        return functools.cache(lambda: list(map(_settings, sizing.of(spec, platform, accelerator).stages)))

    for path, layer, accelerator in _deploys(spec):
        for at, platform, entries in field_paths.stage_lists(path, layer):
            resolve = resolver(platform, accelerator)
            for index, entry in enumerate(entries):
                yield _StageEntry(f"{at}[{index}]", entry.stage_id, [resolve])
    everywhere = [resolver(None, None), *(resolver(*variant) for variant in field_paths.variants(spec))]
    for stage_id in spec.stage_overrides:
        yield _StageEntry(f"spec.stageOverrides.{stage_id}", int(stage_id), everywhere, is_override=True)
