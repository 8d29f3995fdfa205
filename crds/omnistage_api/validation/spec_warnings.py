"""Warnings about resolved stages: what can run, but probably not as its author meant."""

import itertools
from collections.abc import Iterator

from omnistage_api.contract import native_connectors, processor_names, routes
from omnistage_api.errors import Problem
from omnistage_api.resolution import edges, grouping, parallelism, sizing, sources, weights
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import autoscaling, field_paths, ignored_fields, nulls, obstacles
from omnistage_api.validation.obstacles import Obstacle


def warnings(resolved: ResolvedPipeline) -> list[Problem]:
    """For a spec that `loading.parse` accepted."""
    spec = resolved.spec
    found: list[Problem] = []
    for entries in _likely_entries(spec):
        entry = entries[0]
        every = obstacles.find(spec, entry.platform, entry)
        if blocking := [each for alike in entries for each in obstacles.concerning(spec, alike, every)]:
            path = blocking[0].problem(spec, entry.platform, entry).path
            found.append(Problem(path, blocking[0].sentence(entry.platform)))
        if every:
            continue
        sized = sizing.on(spec, entry)
        for check in (_idle_batches, _full_devices, _one_sided_kv, _two_sizes, _displaced):
            found += (each.problem(spec, entry.platform, entry) for each in check(spec, entry, sized))
    # What holds on several platforms is said once.
    first: dict[str, Problem] = {}
    for problem in found:
        first.setdefault(problem.message, problem)
    checks = (
        ignored_fields.warnings,
        nulls.warnings,
        weights.warnings,
        _idle_processors,
        native_connectors.warnings,
        autoscaling.warnings,
    )
    return [*(problem for each in checks for problem in each(spec)), *first.values()]


def _idle_processors(spec: PipelineSpec) -> Iterator[Problem]:
    stages, async_chunk = sources.stages(spec), sizing.of(spec).async_chunk
    for stage in stages:
        yield from processor_names.warnings(stages, stage, async_chunk)


def _likely_entries(spec: PipelineSpec) -> list[list[Accelerator]]:
    """In sets on which the stages resolve alike."""
    entries = [entry for _, entry in field_paths.accelerators(spec)]
    entries += [Accelerator(platform=platform) for platform in field_paths.default_platforms(spec)]
    alike: dict[str, list[Accelerator]] = {}
    for entry in entries:
        alike.setdefault(field_paths.sizing_key(entry), []).append(entry)
    return list(alike.values())


def _idle_batches(spec: PipelineSpec, entry: Accelerator, sized: sizing.Sized) -> Iterator[Obstacle]:
    entered = set()
    if sources.runtime(spec) == "native":
        entered = {route[0] for route in routes.find(sources.stages(spec))[:3] if route}
    for feeder, stage in edges.pairs(sized):
        batch, fed = (each.engine_args.get("max_num_seqs") for each in (stage, feeder))
        # A diffusers stage is done with a request before the next one starts on it.
        if feeder.topology.engine_name == "diffusers" and sources.runtime(spec) == "native":
            continue
        if batch and fed and batch > fed * feeder.replicas and stage.id not in entered:
            yield Obstacle(
                [stage],
                "max_num_seqs",
                f"{stage.name} batches {batch} requests, but {feeder.name} feeds it only "
                f"{fed * feeder.replicas} at a time; raise that stage's max_num_seqs, or lower this one",
            )


def _full_devices(spec: PipelineSpec, entry: Accelerator, sized: sizing.Sized) -> Iterator[Obstacle]:
    for members in grouping.members(spec, sized.stages) if entry.platform != "cpu" else ():
        if found := obstacles.overbooked(grouping.pod(spec, members), certain=False):
            yield found


def _one_sided_kv(spec: PipelineSpec, entry: Accelerator, sized: sizing.Sized) -> Iterator[Obstacle]:
    paired = {receiver.id for _, receiver in edges.kv(sized)}
    for sender, stage in edges.pairs(sized):
        if stage.engine_args.get("omni_kv_config", {}).get("need_recv_cache") and stage.id not in paired:
            message = (
                f"{stage.name} waits for a KV cache that {sender.name} never sends; set need_send_cache there"
            )
            yield Obstacle([stage], "omni_kv_config", message)


def _two_sizes(spec: PipelineSpec, entry: Accelerator, sized: sizing.Sized) -> Iterator[Obstacle]:
    for stage in sized.stages:
        nested = stage.engine_args.get("parallel_config", {})
        overridden = spec.stage_overrides.get(str(stage.id))
        for key in sorted((parallelism.LLM_KEYS | parallelism.DIFFUSION_KEYS) & nested.keys()):
            flat = stage.engine_args.get(key)
            if None not in (flat, nested[key]) and flat != nested[key] and not overridden:
                message = f"has no effect, as {stage.name} has {nested[key]} in parallel_config; set it there"
                yield Obstacle([stage], key, message)


def _displaced(spec: PipelineSpec, entry: Accelerator, sized: sizing.Sized) -> Iterator[Obstacle]:
    """An overlay that leaves a stage out and gives its devices to another was probably meant to drop it."""
    overlay = sources.deploy_values(spec, entry).get("platforms", {}).get(entry.platform, {})
    listed = {stage["stage_id"] for stage in overlay.get("stages", ())}
    if not listed:
        return
    plain = sizing.of(spec, None, entry).stages
    for stage, left_out in itertools.permutations(sized.stages, 2):
        taken = set(left_out.devices)
        moved_in = taken.intersection(stage.devices) and taken.isdisjoint(plain[stage.id].devices)
        if moved_in and left_out.id not in listed:
            yield Obstacle(
                [stage],
                "devices",
                f"the {entry.platform} overlay gives {stage.name} a device of {left_out.name}, which it "
                "leaves out. An overlay cannot drop a stage, so they would share it; list it too, or "
                "use a pipeline without it",
            )
