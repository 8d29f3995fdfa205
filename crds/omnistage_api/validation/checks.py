"""Mistakes that only show when fields are read together.

The CRD's CEL rules refuse the plainest of these at apply. They are all checked here too, because a manifest
also reaches Omnistage with no API server in between. What can still run is left to `advice`.
"""

from collections.abc import Callable, Iterator

from omnistage_api import catalogue, errors, platforms
from omnistage_api.contract import processor_names
from omnistage_api.errors import Problem
from omnistage_api.resolution import sizing, sources
from omnistage_api.v1alpha1 import cel_rules, deploy, pipeline
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.validation import (
    autoscaling,
    diffusion,
    feasibility,
    field_paths,
    kv_transfer,
    native,
    stage_graph,
)

_Check = Callable[[PipelineSpec], Iterator[Problem]]

_NATIVE_ONLY = {
    "engine": "remove it",
    "input_type": "remove it",
    "parts": "remove it",
    "model": "set model in this stage's entry in spec.deploy.stages",
    "model_revision": "set revision in this stage's entry in spec.deploy.stages",
    "model_subdir": "set it in this stage's entry in spec.deploy.stages",
    "sampling_constraints": "set default_sampling_params in spec.deploy.stages",
    **dict.fromkeys(processor_names.FIELDS.values(), "remove it"),
}


def problems(spec: PipelineSpec) -> list[Problem]:
    """The problems of the first layer that has any, since each layer relies on those before it."""
    for layer in ((_source, _entry_count), *_LAYERS[sources.runtime(spec)]):
        if found := [problem for check in layer for problem in check(spec)]:
            return list(dict.fromkeys(found))
    return []


def _source(spec: PipelineSpec) -> Iterator[Problem]:
    if spec.pipeline and spec.topology:
        yield Problem("spec.pipeline", cel_rules.ONE_SOURCE)
    elif not (spec.pipeline or spec.topology or spec.runtime == "vllm-omni"):
        yield Problem("spec.pipeline", cel_rules.NO_SOURCE)
    elif spec.pipeline and spec.runtime == "native":
        yield Problem("spec.runtime", cel_rules.NOT_NATIVE)
    elif spec.pipeline and not spec.runtime and not sources.catalogued(spec):
        yield Problem(
            "spec.pipeline",
            f"{catalogue.lacks(spec.pipeline)} For a newer one, write out runtime: vllm-omni",
        )


def _entry_count(spec: PipelineSpec) -> Iterator[Problem]:
    """Each is resolved and checked at every reconcile."""
    paths = [path for path, entry in field_paths.accelerators(spec) if deploy.values(entry.deploy)]
    for path in paths[field_paths.MAX_ENTRY_DEPLOYS :][:1]:
        limit = f"at most {field_paths.MAX_ENTRY_DEPLOYS} accelerator entries may have one"
        yield Problem(f"{path}.deploy", f"{limit}; move shared values to spec.deploy.platforms")


def _upstream_keys(spec: PipelineSpec) -> Iterator[Problem]:
    known = catalogue.for_spec(spec)
    base, named = spec.deploy.base_config, spec.deploy.pipeline
    if base and base not in known.files:
        remedy = (
            errors.did_you_mean(base.rpartition("/")[2], known.files)
            or "`omnistage catalog --files` lists them."
        )
        yield Problem(
            "spec.deploy.base_config",
            f"vLLM-Omni {known.version} ships no such file; {remedy} `omnistage import` takes your own",
        )
    if spec.pipeline and named and not catalogue.same_pipeline(spec.pipeline, named):
        yield Problem("spec.deploy.pipeline", f"spec.pipeline is {spec.pipeline!r}; make the two agree")
    for path, layer in field_paths.deploys(spec):
        if "stage_args" in (layer.model_extra or {}):
            yield Problem(
                f"{path}.stage_args", "this is the older format; convert it with `omnistage import`"
            )
        for key in ("base_config", "pipeline"):
            if layer is not spec.deploy and getattr(layer, key):
                yield Problem(f"{path}.{key}", "cannot vary by accelerator; set it in spec.deploy")


def _upstream_topology(spec: PipelineSpec) -> Iterator[Problem]:
    """Upstream's topologies are code. One written here only describes it, and so can change nothing in it."""
    for index, stage in enumerate(spec.topology.stages if spec.topology else ()):
        for key in stage.model_dump(include=set(_NATIVE_ONLY), exclude_defaults=True):
            at = f"spec.topology.stages[{index}].{key}"
            yield Problem(at, f"only the native runtime has this; {_NATIVE_ONLY[key]}")


def _ends(spec: PipelineSpec) -> Iterator[Problem]:
    if spec.topology and not spec.topology.stages[-1].final_output:
        yield Problem(
            "spec.topology.stages", "the last stage needs final_output: true and a final_output_type"
        )
    if not spec.topology and not sources.catalogued(spec):
        listed = {entry["stage_id"] for entry in sources.deploy_values(spec).get("stages", ())}
        if missing := set(range(max(listed, default=0))) - listed:
            yield Problem("spec.deploy.stages", f"stages are numbered from 0; add stage_id {min(missing)}")


def _stage_ids(spec: PipelineSpec) -> Iterator[Problem]:
    count = len(sources.stages(spec))
    no_such = "no such stage; " + (f"use 0 to {count - 1}" if count > 1 else "the only one is 0")
    for at, _, entries in field_paths.all_stage_lists(spec):
        for index, entry in enumerate(entries):
            if entry.stage_id >= count:
                yield Problem(f"{at}[{index}].stage_id", no_such)
            if any(entry.stage_id == earlier.stage_id for earlier in entries[:index]):
                yield Problem(f"{at}[{index}].stage_id", "is listed twice; join the two entries")
    for stage_id, overrides in spec.stage_overrides.items():
        at = f"spec.stageOverrides.{stage_id}"
        if int(stage_id) >= count:
            yield Problem(at, no_such)
        for key in ("stage_id", "async_chunk", "runtime", "engine_args", "engine_extras", *sizing.WIRING):
            if key in (overrides.model_extra or {}):
                yield Problem(f"{at}.{key}", "cannot be overridden; set it in spec.deploy.stages")


def _nesting(spec: PipelineSpec) -> Iterator[Problem]:
    """Upstream would hand these to the engine, which fails on them."""
    for at, platform, entries in field_paths.all_stage_lists(spec):
        for index, entry in enumerate(entries):
            for container in ("engine_extras",) if platform else ("engine_extras", "engine_args"):
                nested = deploy.values(entry).get(container) or {}
                for key in sorted(nested.keys() & sizing.NOT_FOR_ENGINES):
                    yield Problem(
                        f"{at}[{index}].{container}.{key}", "is not the engine's; move it up a level"
                    )


def _options(spec: PipelineSpec) -> Iterator[Problem]:
    names = [stage.model_stage for stage in sources.stages(spec)]
    for index, options in enumerate(spec.stages):
        at = f"spec.stages[{index}]"
        if options.name not in names:
            yield Problem(f"{at}.name", f"no such stage; {errors.suggest_or_list(options.name, names)}")
        if any(options.name == earlier.name for earlier in spec.stages[:index]):
            yield Problem(f"{at}.name", "is listed twice; join the two entries")
        asked = {*options.resources.requests, *options.resources.limits}
        for name in sorted(asked & platforms.DEVICE_RESOURCES):
            yield Problem(f"{at}.resources", f"remove {name}; devices follow from spec.deploy")


def _cpu_stages(spec: PipelineSpec) -> Iterator[Problem]:
    """Whether a stage needs a device is settled before any platform is chosen."""
    plain = sizing.of(spec).stages
    on_cpu = {stage.name for stage in plain if stage.on_cpu}
    for index, options in enumerate(spec.stages):
        if options.name in on_cpu and any(entry.platform != "cpu" for entry in options.accelerators):
            yield Problem(f"spec.stages[{index}].accelerators", "this stage runs on the CPU; name only cpu")
    for platform, entry in field_paths.variants(spec):
        for stage in sizing.of(spec, platform, entry).stages if platform != "cpu" else ():
            if stage.on_cpu != (stage.name in on_cpu):
                at = field_paths.locate(spec, platform, entry, [stage.id])[1]
                yield Problem(f"{at}.devices", "cpu cannot vary by platform; set it in spec.deploy.stages")


_LAYERS: dict[pipeline.Runtime, tuple[tuple[_Check, ...], ...]] = {
    "native": (
        (stage_graph.graph, native.kinds, native.fields, native.keys),
        (stage_graph.engines, _stage_ids, _nesting, _options, diffusion.settings),
        (stage_graph.reachable, _cpu_stages, feasibility.native),
        (kv_transfer.problems, autoscaling.shared_pods),
    ),
    "vllm-omni": (
        (stage_graph.graph, _upstream_keys, _upstream_topology),
        (_ends, _stage_ids, _nesting, _options, autoscaling.in_cells),
        (_cpu_stages, feasibility.upstream),
    ),
}
