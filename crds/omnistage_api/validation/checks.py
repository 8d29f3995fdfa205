"""Runs the checks that reject a spec for mistakes which show only when several fields are read together.

The CRD's CEL rules reject the simplest of these mistakes when a manifest is applied. They are checked here as
well, because the commands read a manifest with no API server. A spec that can still run gets only a warning,
from `spec_warnings`.
"""

from collections.abc import Callable, Iterator

from omnistage_api import catalogue, errors, platforms, runtimes
from omnistage_api.errors import Problem
from omnistage_api.resolution import sizing
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import cel_rules, deploy
from omnistage_api.validation import (
    autoscaling,
    connectors,
    diffusion,
    feasibility,
    field_paths,
    kv_transfer,
    native,
    stage_graph,
    vllm_omni,
)

MAX_ENTRY_DEPLOYS = 16
"""The most accelerator entries that may have a `deploy`. Each is resolved and checked at every reconcile."""

_NOT_OVERRIDABLE = (
    "stage_id",
    "async_chunk",
    "runtime",
    "engine_args",
    "engine_extras",
    *sizing.CONNECTOR_KEYS,
)
_LISTED_TWICE = "is listed twice; join the two entries"

_Phase = tuple[Callable[[ResolvedPipeline], Iterator[Problem]], ...]


def problems(resolved: ResolvedPipeline) -> list[Problem]:
    """Return the problems of the first phase that finds any. Each phase relies on the phases before it."""
    for phase in (_FIRST_PHASE, *_PHASES[resolved.runtime.name]):
        if found := [problem for check in phase for problem in check(resolved)]:
            return list(dict.fromkeys(found))
    return []


def _pipeline_source(resolved: ResolvedPipeline) -> Iterator[Problem]:
    spec = resolved.spec
    if spec.pipeline and spec.topology:
        yield Problem("spec.pipeline", cel_rules.ONE_SOURCE)
    elif spec.topology:
        return
    elif not spec.pipeline:
        # Only vLLM-Omni can find a model's stages by itself, and the spec must ask for that.
        if not spec.runtime or resolved.runtime.has_own_engines:
            yield Problem("spec.pipeline", cel_rules.NO_SOURCE)
    elif resolved.runtime.has_own_engines:
        yield Problem("spec.runtime", cel_rules.NOT_NATIVE)
    elif not spec.runtime and not resolved.sources.catalogue_pipeline:
        remedy = "For a newer one, set runtime: vllm-omni"
        yield Problem("spec.pipeline", f"{catalogue.no_such_pipeline(spec.pipeline)} {remedy}")


def _entry_deploy_count(resolved: ResolvedPipeline) -> Iterator[Problem]:
    paths = [path for path, entry in field_paths.accelerators(resolved.spec) if deploy.values(entry.deploy)]
    if len(paths) > MAX_ENTRY_DEPLOYS:
        limit = f"at most {MAX_ENTRY_DEPLOYS} accelerator entries may have a deploy"
        remedy = "move shared values to spec.deploy.platforms"
        yield Problem(f"{paths[MAX_ENTRY_DEPLOYS]}.deploy", f"{limit}; {remedy}")


def _stage_ids(resolved: ResolvedPipeline) -> Iterator[Problem]:
    count = len(resolved.stages)
    remedy = f"use 0 to {count - 1}" if count > 1 else "the only one is 0"
    no_such_stage = f"no such stage; {remedy}"
    for path, _, entries in field_paths.all_stage_lists(resolved.spec):
        for index, entry in enumerate(entries):
            if entry.stage_id >= count:
                yield Problem(f"{path}[{index}].stage_id", no_such_stage)
            if any(entry.stage_id == earlier.stage_id for earlier in entries[:index]):
                yield Problem(f"{path}[{index}].stage_id", _LISTED_TWICE)
    for stage_id, overrides in resolved.spec.stage_overrides.items():
        path = f"spec.stageOverrides.{stage_id}"
        if int(stage_id) >= count:
            yield Problem(path, no_such_stage)
        for key in _NOT_OVERRIDABLE:
            if key in (overrides.model_extra or {}):
                yield Problem(f"{path}.{key}", "cannot be overridden; set it in spec.deploy.stages")


def _nested_stage_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the keys of a stage, such as `devices`, that are written among its engine arguments.

    vLLM-Omni would pass these keys to the engine, which fails on them.
    """
    for path, platform, entries in field_paths.all_stage_lists(resolved.spec):
        containers = ("engine_extras",) if platform else ("engine_extras", "engine_args")
        for index, entry in enumerate(entries):
            for container in containers:
                nested = deploy.values(entry).get(container) or {}
                for key in sorted(nested.keys() & sizing.NON_ENGINE_KEYS):
                    message = "is not an engine argument; move it up a level"
                    yield Problem(f"{path}[{index}].{container}.{key}", message)


def _stage_options(resolved: ResolvedPipeline) -> Iterator[Problem]:
    names = [stage.model_stage for stage in resolved.stages]
    all_options = resolved.spec.stages
    for index, options in enumerate(all_options):
        path = f"spec.stages[{index}]"
        if options.name not in names:
            yield Problem(f"{path}.name", f"no such stage; {errors.suggest_or_list(options.name, names)}")
        if any(options.name == earlier.name for earlier in all_options[:index]):
            yield Problem(f"{path}.name", _LISTED_TWICE)
        requested = {*options.resources.requests, *options.resources.limits}
        for name in sorted(requested & platforms.DEVICE_RESOURCES):
            yield Problem(f"{path}.resources", f"remove {name}; devices follow from spec.deploy")


def _cpu_stages(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the places where a stage is on the CPU for one platform or entry, but on a device for another.

    Whether a stage needs a device must be known before a platform is chosen.
    """
    on_cpu = {stage.name for stage in resolved.sizing().stages if stage.on_cpu}
    for index, options in enumerate(resolved.spec.stages):
        if options.name in on_cpu and any(entry.platform != "cpu" for entry in options.accelerators):
            yield Problem(f"spec.stages[{index}].accelerators", "this stage runs on the CPU; name only cpu")
    for variant in field_paths.variants(resolved):
        if variant.platform == "cpu":
            continue
        for stage in resolved.sizing(*variant).stages:
            if stage.on_cpu != (stage.name in on_cpu):
                path = field_paths.stage_path(resolved, stage.id, variant)
                yield Problem(f"{path}.devices", "cpu cannot vary by platform; set it in spec.deploy.stages")


_FIRST_PHASE: _Phase = (_pipeline_source, _entry_deploy_count)
_PHASES: dict[str, tuple[_Phase, ...]] = {
    runtimes.NATIVE.name: (
        (
            stage_graph.structure,
            native.stage_types,
            native.spec_fields,
            native.deploy_keys,
            connectors.problems,
            native.platform_specific_keys,
        ),
        (stage_graph.engines, _stage_ids, _nested_stage_keys, _stage_options, diffusion.ignored_settings),
        (stage_graph.unreachable_stages, _cpu_stages, feasibility.on_every_platform),
        (kv_transfer.problems, autoscaling.in_shared_pods),
    ),
    runtimes.VLLM_OMNI.name: (
        (stage_graph.structure, vllm_omni.deploy_keys, vllm_omni.topology_fields),
        (vllm_omni.stage_list, _stage_ids, _nested_stage_keys, _stage_options, autoscaling.in_cells),
        (_cpu_stages, feasibility.on_some_platform),
    ),
}
