"""Warnings about what is written in a spec, but would have no effect, or not the one that it suggests."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from omnistage_api import Json, catalogue, errors, json_tree
from omnistage_api.contract import cell_member
from omnistage_api.errors import Problem
from omnistage_api.resolution import merging, sizing, sources
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.validation import field_paths

_MAX_OF_A_KIND = 20  # More are not slips of the pen, and each may cost a search for the likely word.
_CONTAINERS = ("engine_args", "engine_extras")
_CLOSE = 0.8


def warnings(spec: PipelineSpec) -> Iterator[Problem]:
    checks = [_engine_keys, _runtime_keys, _constraints, _empty_overlays]
    if sources.runtime(spec) == "vllm-omni":
        checks += [_source, _top_level_keys, _names, _overlay_entries, _shadowed, _interpolations]
    for check in checks:
        yield from itertools.islice(check(spec), _MAX_OF_A_KIND)


def _unknown(path: str, word: str, known: Iterable[str], fate: str) -> Problem:
    hint = errors.did_you_mean(word, known, _CLOSE)
    return Problem(
        path, f"unknown to vLLM-Omni {catalogue.current().version}, {fate}" + (f"; {hint}" if hint else "")
    )


def _source(spec: PipelineSpec) -> Iterator[Problem]:
    name, known = sources.pipeline_name(spec), sources.catalogued(spec)
    if name and not known:
        yield Problem("spec.pipeline", f"{catalogue.lacks(name)} Its stages are taken from spec.deploy")
    listed = {entry["stage_id"] for entry in sources.deploy_values(spec).get("stages", ())}
    if not (known or spec.topology or listed):
        yield Problem("spec.deploy", "lists no stages, so the model is taken to be one stage on one device")
    elif (
        known and known.deploy and not sources.base_file(spec) and len(spec.deploy.stages) < len(known.stages)
    ):
        own = {stage.stage_id for stage in spec.deploy.stages}
        missing = " and ".join(stage.model_stage for stage in known.stages if stage.stage_id not in own)
        yield Problem(
            "spec.deploy",
            f"replaces the pipeline's own file, and leaves {missing} with bare defaults; "
            f"to change that file instead, add base_config: {known.deploy}",
        )


def _top_level_keys(spec: PipelineSpec) -> Iterator[Problem]:
    for path, layer in field_paths.deploys(spec):
        for at, part in field_paths.parts(path, layer):
            for key in part.model_extra or ():
                yield _unknown(f"{at}.{key}", key, type(part).model_fields, "which ignores it here")


def _engine_keys(spec: PipelineSpec) -> Iterator[Problem]:
    """A native stage may have any engine, so only a near miss of one of vLLM's keys is worth a word."""
    known = catalogue.current().engine_keys | {"runtime", *_CONTAINERS}
    stages, native = sources.stages(spec), sources.runtime(spec) == "native"
    unknown = (
        (f"{path}{prefix}.{key}", key)
        for path, stage_id, keys in field_paths.entries(spec)
        if not native or stages[stage_id].engine_name == "vllm"
        for prefix, part in (("", keys), *((f".{name}", keys.get(name) or {}) for name in _CONTAINERS))
        for key in part
        if key not in known
    )
    for path, key in itertools.islice(unknown, _MAX_OF_A_KIND):
        if not native:
            yield _unknown(path, key, known, "and passed to the engine as it is")
        elif hint := errors.did_you_mean(key, known, _CLOSE):
            yield Problem(path, f"passed to the engine as it is; {hint}")


def _runtime_keys(spec: PipelineSpec) -> Iterator[Problem]:
    for path, _, keys in field_paths.entries(spec):
        for key in keys.get("runtime") or ():
            if key not in sizing.PLACING:
                remedy = (
                    "use max_num_seqs"
                    if key == "max_batch_size"
                    else errors.suggest_or_list(key, sizing.PLACING)
                )
                yield Problem(f"{path}.runtime.{key}", f"has no effect; {remedy}")


def _names(spec: PipelineSpec) -> Iterator[Problem]:
    known, count = catalogue.current(), len(sources.stages(spec))
    chain = [(n, n + 1) for n in range(count - 1)]
    for path, layer in field_paths.deploys(spec):
        for alias, connector in layer.connectors.items():
            if connector.name and connector.name not in (*known.connectors, cell_member.CONNECTOR):
                at = f"{path}.connectors.{alias}.name"
                yield _unknown(at, connector.name, known.connectors, "so a plugin must provide it")
        for key in layer.duplex_session:
            if key not in known.duplex_keys:
                yield _unknown(f"{path}.duplex_session.{key}", key, known.duplex_keys, "which refuses it")
        for index, edge in enumerate(layer.edges or ()):
            if (edge.get("from"), edge.get("to")) not in chain:
                yield Problem(f"{path}.edges[{index}]", "the pipeline has no such edge; remove it")


def _constraints(spec: PipelineSpec) -> Iterator[Problem]:
    stages = sources.stages(spec)
    for path, stage_id, keys in field_paths.entries(spec):
        stage = stages[stage_id]
        for key, value in keys.get("default_sampling_params", {}).items():
            fixed = stage.sampling_constraints.get(key, value)
            if fixed != value and key != "stop_token_ids":
                message = f"has no effect, as the topology fixes it at {fixed!r:.60} for {stage.model_stage}"
                yield Problem(f"{path}.default_sampling_params.{key}", message)
        for key in ("final_output", "final_output_type") if sources.catalogued(spec) else ():
            if keys.get(key) not in (None, getattr(stage, key)):
                yield Problem(f"{path}.{key}", "has no effect, as the topology decides it; remove it")


def _empty_overlays(spec: PipelineSpec) -> Iterator[Problem]:
    for path, layer in field_paths.deploys(spec):
        for platform, overlay in layer.platforms.items():
            if "stages" in overlay.model_fields_set and not deploy.values(overlay):
                message = "is empty, but an overlay cannot drop stages: all of them run on this platform"
                yield Problem(f"{path}.platforms.{platform}.stages", message)


def _overlay_entries(spec: PipelineSpec) -> Iterator[Problem]:
    listed = {entry["stage_id"] for entry in sources.deploy_values(spec).get("stages", ())}
    listed |= {stage.stage_id for _, layer in field_paths.deploys(spec) for stage in layer.stages}
    for path, platform, entries in field_paths.all_stage_lists(spec):
        for index, entry in enumerate(entries if platform else ()):
            at, keys = f"{path}[{index}]", deploy.values(entry)
            if entry.stage_id not in listed:
                yield Problem(
                    at, f"has no effect until deploy.stages has an entry for stage {entry.stage_id}"
                )
            nested = keys.get("engine_args") is not None
            for key in keys:
                if key in sizing.WIRING:
                    yield Problem(f"{at}.{key}", "has no effect in an overlay; set it in deploy.stages")
                elif nested and key not in ("stage_id", "engine_args", "runtime"):
                    yield Problem(
                        f"{at}.{key}", "has no effect beside engine_args; move it there or to runtime"
                    )
                elif key == "runtime" and not nested:
                    yield Problem(f"{at}.{key}", "has no effect without engine_args; move its keys up")


def _shadowed(spec: PipelineSpec) -> Iterator[Problem]:
    """A base file's overlay is applied after its child's plain values, and so beats them."""
    if not spec.deploy.base_config:
        return
    shipped = merging.with_shipped_base({"base_config": spec.deploy.base_config}, catalogue.for_spec(spec))
    inherited = shipped.get("platforms", {})
    own = deploy.values(spec.deploy).get("platforms", {})
    used = {
        *field_paths.default_platforms(spec),
        *(entry.platform for _, entry in field_paths.accelerators(spec)),
    }
    for index, stage in enumerate(spec.deploy.stages):
        for key, value in deploy.values(stage).items():
            beaten = [
                platform
                for platform in sorted(used & inherited.keys())
                if _beats(_overlaid(inherited[platform], stage.stage_id), key, value)
                and key not in _overlaid(own.get(platform, {}), stage.stage_id)
            ]
            if beaten:
                yield Problem(
                    f"spec.deploy.stages[{index}].{key}",
                    f"on {' and '.join(beaten)}, the overlay in {spec.deploy.base_config} beats it; "
                    "to set it everywhere, use spec.stageOverrides",
                )


def _overlaid(overlay: Json, stage_id: int) -> Json:
    return next((entry for entry in overlay.get("stages", ()) if entry["stage_id"] == stage_id), {})


def _beats(overlaid: Json, key: str, value: Any) -> bool:
    if key in (*merging.MERGED_KEYS, "env") and isinstance(value, dict):
        return any(_beats(overlaid.get(key) or {}, name, each) for name, each in value.items())
    return bool(overlaid.get(key, value) != value)


def _interpolations(spec: PipelineSpec) -> Iterator[Problem]:
    for path, layer in field_paths.deploys(spec):
        for steps, value in json_tree.walk(deploy.values(layer), (path,)):
            if isinstance(value, str) and "${" in value:
                message = "stays as written: unlike vLLM-Omni, Omnistage does not expand ${...}"
                yield Problem(errors.field_path(steps), message)
