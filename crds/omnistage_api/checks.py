"""Mistakes that only show when fields are read together.

The CRD's CEL rules refuse the plainest of these at apply. They are all checked here too, because a manifest
also reaches Omnistage with no API server in between.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from omnistage_api import deploy, errors, platforms, resolve, routes, topology
from omnistage_api.errors import Problem
from omnistage_api.pipeline import PipelineSpec


def problems(spec: PipelineSpec) -> list[Problem]:
    """The problems of the first layer that has any, since each layer relies on those before it."""
    for layer in ((_chain,), (_engines, _references), (_reachable, _edges, _devices), (_sharing,)):
        if found := [problem for check in layer for problem in check(spec)]:
            return found
    return []


def _chain(spec: PipelineSpec) -> Iterator[Problem]:
    stages = spec.topology.stages
    for index, stage in enumerate(stages):
        at = f"spec.topology.stages[{index}]"
        sources = [index - 1] if index else []
        if stage.stage_id != index:
            yield Problem(f"{at}.stage_id", f"stages are numbered in order; set it to {index}")
        if stage.input_sources != sources:
            yield Problem(f"{at}.input_sources", f"stages form a chain; set it to {sources}")
        if any(stage.model_stage == earlier.model_stage for earlier in stages[:index]):
            yield Problem(f"{at}.model_stage", f"{stage.model_stage!r} is taken; give this stage its own")
        if stage.final_output != (stage.final_output_type is not None):
            yield Problem(f"{at}.final_output_type", "set it together with final_output: true, or neither")
        if stage.engine is None and stage.execution_type != "llm_ar":
            yield Problem(f"{at}.engine", "name the engine; only llm_ar has a default")


def _engines(spec: PipelineSpec) -> Iterator[Problem]:
    given: str | None = None
    for stage in spec.topology.stages:
        at, name = f"spec.topology.stages[{stage.stage_id}]", stage.engine_name
        builtin = topology.BUILTIN_ENGINES.get(name)
        # A stage that takes messages reads text from its feeder as the transcripts of their audio parts.
        needed = "text" if stage.input_type == "messages" else stage.input_type
        if builtin is None and "." not in name:
            yield Problem(f"{at}.engine", f"unknown engine; {errors.choices(name, topology.BUILTIN_ENGINES)}")
        elif builtin and stage.input_type not in builtin.takes:
            yield Problem(f"{at}.input_type", f"for {name}, set it to {' or '.join(builtin.takes)}")
        elif builtin and stage.final_output_type not in (None, builtin.gives):
            yield Problem(f"{at}.final_output_type", f"{name} gives {builtin.gives}; change or remove it")
        elif given not in (None, needed):
            yield Problem(f"{at}.input_type", f"the stage before gives {given}; reorder or add a stage")
        given = builtin.gives if builtin else stage.final_output_type


def _references(spec: PipelineSpec) -> Iterator[Problem]:
    count = len(spec.topology.stages)
    for at, _, entries in _sizing_lists(spec):
        for index, entry in enumerate(entries):
            if entry.stage_id >= count:
                yield Problem(f"{at}[{index}].stage_id", f"no such stage; use 0 to {count - 1}")
            if any(entry.stage_id == earlier.stage_id for earlier in entries[:index]):
                yield Problem(f"{at}[{index}].stage_id", "is listed twice; join the two entries")
            for key in sorted(deploy.DeployStage.model_fields.keys() & (entry.model_extra or {}).keys()):
                yield Problem(f"{at}[{index}].{key}", "cannot vary by platform; set it in spec.deploy.stages")
    names = [stage.model_stage for stage in spec.topology.stages]
    for index, options in enumerate(spec.stages):
        at = f"spec.stages[{index}]"
        if options.name not in names:
            yield Problem(f"{at}.name", f"no such stage; {errors.choices(options.name, names)}")
        if any(options.name == earlier.name for earlier in spec.stages[:index]):
            yield Problem(f"{at}.name", "is listed twice; join the two entries")
        asked = {*options.resources.requests, *options.resources.limits}
        for name in sorted(asked & platforms.DEVICE_RESOURCES):
            yield Problem(f"{at}.resources", f"remove {name}; devices follow from spec.deploy")


def _sizing_lists(
    spec: PipelineSpec,
) -> Iterator[tuple[str, platforms.Platform | None, Sequence[deploy.Sizing]]]:
    yield "spec.deploy.stages", None, spec.deploy.stages
    for platform, overlay in spec.deploy.platforms.items():
        yield f"spec.deploy.platforms.{platform}.stages", platform, overlay.stages


def _reachable(spec: PipelineSpec) -> Iterator[Problem]:
    used = {stage_id for route in routes.find(spec.topology.stages) for stage_id in route}
    for stage in spec.topology.stages:
        if stage.stage_id not in used:
            yield Problem(
                f"spec.topology.stages[{stage.stage_id}]",
                "no request would run this stage; put it between an input_type and a final_output_type "
                "that make a route: audio to text, messages to text, or text to audio",
            )


def _edges(spec: PipelineSpec) -> Iterator[Problem]:
    ids = range(len(spec.topology.stages))
    for index, stage in enumerate(spec.deploy.stages):
        for field, prefix, peer in (
            ("input_connectors", "from_stage_", stage.stage_id - 1),
            ("output_connectors", "to_stage_", stage.stage_id + 1),
        ):
            for key, alias in getattr(stage, field).items():
                at = f"spec.deploy.stages[{index}].{field}.{key}"
                if peer not in ids or key != f"{prefix}{peer}":
                    remedy = f"use {prefix}{peer}" if peer in ids else "remove it"
                    yield Problem(at, f"no such edge; {remedy}")
                elif alias not in spec.deploy.connectors:
                    remedy = errors.choices(alias, spec.deploy.connectors)
                    yield Problem(at, f"{alias!r} is not in spec.deploy.connectors; {remedy}")
                elif len(resolve.edge_aliases(spec, max(peer, stage.stage_id))) > 1:
                    yield Problem(at, "the edge's other end names another connector; use the same one")


def _devices(spec: PipelineSpec) -> Iterator[Problem]:
    for at, platform, entries in _sizing_lists(spec):
        for index, entry in enumerate(entries):
            stage = spec.deploy.stage_on(entry.stage_id, platform)
            numbers, width = deploy.device_numbers(stage), deploy.width(stage)
            path = f"{at}[{index}].devices"
            if numbers and resolve.is_cpu_stage(spec, entry.stage_id):
                yield Problem(path, "this stage runs on the CPU; remove it, or set it to cpu")
            elif platform not in (None, "cpu") and entry.devices == "cpu":
                yield Problem(path, "cpu cannot vary by platform; set it in spec.deploy.stages")
            elif len(set(numbers)) < len(numbers):
                yield Problem(path, "names a device twice; list each once")
            elif numbers and len(numbers) not in (width, width * stage.num_replicas):
                yield Problem(
                    path,
                    f"lists {len(numbers)}, but the parallel sizes need {width} for each replica; "
                    "change it or tensor_parallel_size",
                )
    for index, options in enumerate(spec.stages):
        stage_id = next(s.stage_id for s in spec.topology.stages if s.model_stage == options.name)
        if resolve.is_cpu_stage(spec, stage_id) and any(a.platform != "cpu" for a in options.accelerators):
            yield Problem(f"spec.stages[{index}].accelerators", "this stage runs on the CPU; name only cpu")


def _sharing(spec: PipelineSpec) -> Iterator[Problem]:
    for group in resolve.groups(spec):
        names = " and ".join(spec.topology.stages[stage_id].model_stage for stage_id in group)
        if len({spec.deploy.stage(stage_id).num_replicas for stage_id in group}) > 1:
            yield Problem(
                "spec.deploy.stages",
                f"{names} share a device, so they scale together; give them the same num_replicas",
            )
        for at, platform, _ in _sizing_lists(spec):
            if platform != "cpu" and (most := _largest_share(spec, group, platform)) > 1:
                yield Problem(
                    at, f"{names} take {most:g} of one device's memory; lower their gpu_memory_utilization"
                )
                break


def _largest_share(spec: PipelineSpec, group: Sequence[int], platform: platforms.Platform | None) -> float:
    shares: dict[int, float] = defaultdict(float)
    for stage_id in group:
        stage = spec.deploy.stage_on(stage_id, platform)
        for number in resolve.replica_devices(stage):
            shares[number] += stage.gpu_memory_utilization or 0
    return round(max(shares.values(), default=0), 6)
