"""Warns of values in a spec that have no effect, or not the effect that they seem to have."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from omnistage_api import Json, catalogue, errors, json_tree, runtimes
from omnistage_api.contract import cell_member
from omnistage_api.errors import MAX_PROBLEMS_OF_A_KIND, Problem
from omnistage_api.resolution import merging, sizing
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import deploy
from omnistage_api.validation import field_paths

_ENGINE_CONTAINERS = ("engine_args", "engine_extras")
_SIMILARITY = 0.8


def warnings(resolved: ResolvedPipeline) -> Iterator[Problem]:
    for check in _CHECKS[resolved.runtime.name]:
        yield from itertools.islice(check(resolved), MAX_PROBLEMS_OF_A_KIND)


def _unknown(path: str, word: str, known: Iterable[str], consequence: str) -> Problem:
    message = f"unknown to vLLM-Omni {catalogue.current().version}, {consequence}"
    if suggestion := errors.did_you_mean(word, known, _SIMILARITY):
        message += f"; {suggestion}"
    return Problem(path, message)


def _stage_source(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield a warning if the stages, or their defaults, do not come from where the user may expect."""
    spec = resolved.spec
    sources = resolved.sources
    known = sources.catalogue_pipeline
    if not known:
        if sources.pipeline_name:
            message = catalogue.no_such_pipeline(sources.pipeline_name)
            yield Problem("spec.pipeline", f"{message} Its stages are taken from spec.deploy")
        if not spec.topology and not sources.listed_stage_ids:
            message = "lists no stages, so the model is assumed to be one stage on one device"
            yield Problem("spec.deploy", message)
    elif known.deploy and not sources.base_file and len(spec.deploy.stages) < len(known.stages):
        written = {stage.stage_id for stage in spec.deploy.stages}
        missing = " and ".join(stage.model_stage for stage in known.stages if stage.stage_id not in written)
        yield Problem(
            "spec.deploy",
            f"replaces the pipeline's own file, and leaves {missing} with the engine's defaults; "
            f"to change that file instead, add base_config: {known.deploy}",
        )


def _top_level_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    for path, layer in field_paths.layers_and_overlays(resolved.spec):
        for key in layer.model_extra or ():
            yield _unknown(f"{path}.{key}", key, type(layer).model_fields, "which ignores it here")


def _unknown_engine_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    known = _known_stage_keys()
    for path, _, keys in field_paths.stage_entries(resolved.spec):
        for key_path, key in _keys_not_in(known, path, keys):
            yield _unknown(key_path, key, known, "and passed to the engine as it is")


def _misspelt_vllm_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the unknown keys of vLLM stages that resemble a known key.

    A native stage may have any engine, so no other unknown key gets a warning.
    """
    known = _known_stage_keys()
    unknown: list[tuple[str, str]] = []
    for path, stage_id, keys in field_paths.stage_entries(resolved.spec):
        if resolved.stages[stage_id].engine_name == "vllm":
            unknown += _keys_not_in(known, path, keys)
    for path, key in unknown[:MAX_PROBLEMS_OF_A_KIND]:
        if suggestion := errors.did_you_mean(key, known, _SIMILARITY):
            yield Problem(path, f"passed to the engine as it is; {suggestion}")


def _known_stage_keys() -> frozenset[str]:
    return catalogue.current().engine_keys | {"runtime", *_ENGINE_CONTAINERS}


def _keys_not_in(known: frozenset[str], path: str, entry: Json) -> Iterator[tuple[str, str]]:
    """Yield the path and the name of each unknown key of a stage's entry, including nested engine keys."""
    mappings = {path: entry} | {f"{path}.{name}": entry.get(name) or {} for name in _ENGINE_CONTAINERS}
    for mapping_path, mapping in mappings.items():
        for key in mapping:
            if key not in known:
                yield f"{mapping_path}.{key}", key


def _runtime_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    for path, _, keys in field_paths.stage_entries(resolved.spec):
        for key in keys.get("runtime") or ():
            if key == "max_batch_size":
                yield Problem(f"{path}.runtime.{key}", "has no effect; use max_num_seqs")
            elif key not in sizing.PROCESS_KEYS:
                remedy = errors.suggest_or_list(key, sizing.PROCESS_KEYS)
                yield Problem(f"{path}.runtime.{key}", f"has no effect; {remedy}")


def _unknown_names(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the connectors, duplex settings and edges that vLLM-Omni or the pipeline does not have."""
    known = catalogue.current()
    chain = list(itertools.pairwise(range(len(resolved.stages))))
    for path, layer in field_paths.deploy_layers(resolved.spec):
        for alias, connector in layer.connectors.items():
            if connector.name and connector.name not in (*known.connectors, cell_member.CONNECTOR):
                name_path = f"{path}.connectors.{alias}.name"
                yield _unknown(name_path, connector.name, known.connectors, "so a plugin must provide it")
        for key in layer.duplex_session:
            if key not in known.duplex_keys:
                yield _unknown(f"{path}.duplex_session.{key}", key, known.duplex_keys, "which rejects it")
        for index, edge in enumerate(layer.edges or ()):
            if (edge.get("from"), edge.get("to")) not in chain:
                yield Problem(f"{path}.edges[{index}]", "the pipeline has no such edge; remove it")


def _fixed_by_topology(resolved: ResolvedPipeline) -> Iterator[Problem]:
    for path, stage_id, keys in field_paths.stage_entries(resolved.spec):
        stage = resolved.stages[stage_id]
        for key, value in keys.get("default_sampling_params", {}).items():
            fixed = stage.sampling_constraints.get(key, value)
            if fixed != value and key != "stop_token_ids":
                message = f"has no effect, as the topology fixes it at {fixed!r:.60} for {stage.model_stage}"
                yield Problem(f"{path}.default_sampling_params.{key}", message)
        if resolved.sources.catalogue_pipeline:
            for key in ("final_output", "final_output_type"):
                if keys.get(key) not in (None, getattr(stage, key)):
                    yield Problem(f"{path}.{key}", "has no effect, as the topology decides it; remove it")


def _empty_overlays(resolved: ResolvedPipeline) -> Iterator[Problem]:
    for path, layer in field_paths.deploy_layers(resolved.spec):
        for platform, overlay in layer.platforms.items():
            if "stages" in overlay.model_fields_set and not deploy.values(overlay):
                message = "is empty, but an overlay cannot drop stages: all of them run on this platform"
                yield Problem(f"{path}.platforms.{platform}.stages", message)


def _overlay_entries(resolved: ResolvedPipeline) -> Iterator[Problem]:
    listed = set(resolved.sources.listed_stage_ids)
    for _, layer in field_paths.deploy_layers(resolved.spec):
        listed.update(stage.stage_id for stage in layer.stages)
    for list_path, platform, entries in field_paths.all_stage_lists(resolved.spec):
        if platform is None:
            continue
        for index, entry in enumerate(entries):
            path = f"{list_path}[{index}]"
            if entry.stage_id not in listed:
                message = f"has no effect until deploy.stages has an entry for stage {entry.stage_id}"
                yield Problem(path, message)
            yield from _overlay_entry_keys(path, deploy.values(entry))


def _overlay_entry_keys(path: str, keys: Json) -> Iterator[Problem]:
    is_nested = keys.get("engine_args") is not None
    for key in keys:
        if key in sizing.CONNECTOR_KEYS:
            yield Problem(f"{path}.{key}", "has no effect in an overlay; set it in deploy.stages")
        elif is_nested and key not in ("stage_id", "engine_args", "runtime"):
            yield Problem(f"{path}.{key}", "has no effect beside engine_args; move it there or to runtime")
        elif key == "runtime" and not is_nested:
            yield Problem(f"{path}.{key}", "has no effect without engine_args; move its keys up")


def _overridden_by_base_overlay(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the values of `spec.deploy.stages` that an overlay in the `base_config` overrides.

    Such an overlay is applied after the spec's values that are not in an overlay.
    """
    spec = resolved.spec
    base = spec.deploy.base_config
    if not base:
        return
    base_values = merging.with_shipped_base({"base_config": base}, resolved.sources.catalogue)
    base_overlays = base_values.get("platforms", {})
    own_overlays = deploy.values(spec.deploy).get("platforms", {})
    used_platforms = set(field_paths.default_platforms(resolved))
    used_platforms.update(entry.platform for _, entry in field_paths.accelerators(spec))
    for index, stage in enumerate(spec.deploy.stages):
        for key, value in deploy.values(stage).items():
            overriding = [
                platform
                for platform in sorted(used_platforms & base_overlays.keys())
                if _overrides(_entry_of(base_overlays[platform], stage.stage_id), key, value)
                and key not in _entry_of(own_overlays.get(platform, {}), stage.stage_id)
            ]
            if overriding:
                yield Problem(
                    f"spec.deploy.stages[{index}].{key}",
                    f"on {' and '.join(overriding)}, the overlay in {base} overrides it; "
                    "to set it everywhere, use spec.stageOverrides",
                )


def _entry_of(overlay: Json, stage_id: int) -> Json:
    return merging.stages_by_id(overlay).get(stage_id, {})


def _overrides(overlay_entry: Json, key: str, value: Any) -> bool:
    """Return whether the entry gives the key, or a key inside it, a value other than `value`."""
    if key in (*merging.MERGED_KEYS, "env") and isinstance(value, dict):
        nested = overlay_entry.get(key) or {}
        return any(_overrides(nested, name, item) for name, item in value.items())
    return bool(overlay_entry.get(key, value) != value)


def _interpolations(resolved: ResolvedPipeline) -> Iterator[Problem]:
    for path, layer in field_paths.deploy_layers(resolved.spec):
        for steps, value in json_tree.walk(deploy.values(layer), (path,)):
            if isinstance(value, str) and "${" in value:
                message = "is used as written: unlike vLLM-Omni, Omnistage does not expand ${...}"
                yield Problem(errors.field_path(steps), message)


_CHECKS = {
    runtimes.NATIVE.name: (_misspelt_vllm_keys, _runtime_keys, _fixed_by_topology, _empty_overlays),
    runtimes.VLLM_OMNI.name: (
        _unknown_engine_keys,
        _runtime_keys,
        _fixed_by_topology,
        _empty_overlays,
        _stage_source,
        _top_level_keys,
        _unknown_names,
        _overlay_entries,
        _overridden_by_base_overlay,
        _interpolations,
    ),
}
