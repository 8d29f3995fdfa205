"""Collects the warnings about a valid spec: what can run, but probably not as its author intended."""

import itertools
from collections.abc import Iterator

from omnistage_api.contract import routes
from omnistage_api.errors import Problem
from omnistage_api.resolution import edges, grouping, merging, obstacles, parallelism, weights
from omnistage_api.resolution.obstacles import Obstacle
from omnistage_api.resolved import ResolvedPipeline, VariantKey, variant_key
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_api.validation import autoscaling, connectors, field_paths, ignored_fields, nulls, processors
from omnistage_api.validation.field_paths import Variant


def warnings(resolved: ResolvedPipeline) -> list[Problem]:
    """Return the warnings about a spec that `loader.parse` has accepted."""
    # A warning that applies on several platforms is given once.
    by_message: dict[str, Problem] = {}
    for entries in _likely_entries(resolved):
        for problem in _entry_warnings(resolved, entries):
            by_message.setdefault(problem.message, problem)
    return [
        *ignored_fields.warnings(resolved),
        *nulls.warnings(resolved),
        *_guessed_precision(resolved),
        *processors.warnings(resolved),
        *connectors.warnings(resolved),
        *autoscaling.warnings(resolved),
        *by_message.values(),
    ]


def _likely_entries(resolved: ResolvedPipeline) -> list[list[Accelerator]]:
    """Return the entries that the spec names or prefers, in lists whose entries give the same sizing."""
    entries = [entry for _, entry in field_paths.accelerators(resolved.spec)]
    entries += [Accelerator(platform=platform) for platform in field_paths.default_platforms(resolved)]
    by_variant: dict[VariantKey, list[Accelerator]] = {}
    for entry in entries:
        by_variant.setdefault(variant_key(entry.platform, entry), []).append(entry)
    return list(by_variant.values())


def _entry_warnings(resolved: ResolvedPipeline, equivalent: list[Accelerator]) -> Iterator[Problem]:
    """Yield why the stages cannot run on these entries. If they can, yield warnings about their sizing."""
    entry = equivalent[0]
    found = resolved.obstacles(entry.platform, entry)
    if found:
        for other in equivalent:
            if relevant := obstacles.relevant_to(resolved.spec, other, found):
                yield field_paths.entry_problem(resolved, relevant[0], entry)
                break
        return
    for check in _SIZING_CHECKS:
        for warning in check(resolved, entry):
            yield field_paths.obstacle_problem(resolved, warning, Variant(entry.platform, entry))


def _guessed_precision(resolved: ResolvedPipeline) -> Iterator[Problem]:
    guessed = {}
    for stage in resolved.sizing().stages:
        if bits := weights.guessed_bits(resolved.sources, stage):
            guessed[stage.name] = bits
    if guessed:
        yield Problem(
            "spec.model",
            f"is quantized to a width that its name does not state, so {min(guessed.values())} bits are "
            f"assumed; if it has more, set weightsSize for {' and '.join(guessed)} in spec.stages",
        )


def _unfilled_batches(resolved: ResolvedPipeline, entry: Accelerator) -> Iterator[Obstacle]:
    """Yield the stages whose batch is larger than the number of requests that their input stage can run."""
    has_own_engines = resolved.runtime.has_own_engines
    entry_stages = set()
    if has_own_engines:
        found = routes.find(resolved.stages)
        entry_stages = {route[0] for route in (found.transcription, found.speech, found.chat) if route}
    for sender, stage in edges.pairs(resolved.sizing(entry.platform, entry)):
        # A diffusers stage has finished a request before the next stage starts on it.
        if has_own_engines and sender.topology.engine_name == "diffusers":
            continue
        batch = stage.engine_args.get("max_num_seqs")
        sender_batch = sender.engine_args.get("max_num_seqs")
        if not batch or not sender_batch or stage.id in entry_stages:
            continue
        supplied = sender_batch * sender.replicas
        if batch > supplied:
            yield Obstacle(
                [stage],
                "max_num_seqs",
                f"{stage.name} batches {batch} requests, but {sender.name} sends it only "
                f"{supplied} at a time; raise that stage's max_num_seqs, or lower this one",
            )


def _overcommitted_devices(resolved: ResolvedPipeline, entry: Accelerator) -> Iterator[Obstacle]:
    if entry.platform == "cpu":
        return
    stages = resolved.sizing(entry.platform, entry).stages
    for pod in grouping.pod_shapes(resolved.sources, resolved.spec.placement.layout, stages):
        if warning := obstacles.overcommitted_device(pod, count_unused_shares=True):
            yield warning


def _kv_receivers_without_sender(resolved: ResolvedPipeline, entry: Accelerator) -> Iterator[Obstacle]:
    sized = resolved.sizing(entry.platform, entry)
    paired = {receiver.id for _, receiver in edges.kv_pairs(sized)}
    for sender, stage in edges.pairs(sized):
        if stage.engine_args.get("omni_kv_config", {}).get("need_recv_cache") and stage.id not in paired:
            cause = f"{stage.name} waits for a KV cache that {sender.name} never sends"
            yield Obstacle([stage], "omni_kv_config", f"{cause}; set need_send_cache there")


def _conflicting_parallel_sizes(resolved: ResolvedPipeline, entry: Accelerator) -> Iterator[Obstacle]:
    for stage in resolved.sizing(entry.platform, entry).stages:
        if str(stage.id) in resolved.spec.stage_overrides:
            continue
        nested = stage.engine_args.get("parallel_config", {})
        for key in sorted(parallelism.ALL_KEYS & nested.keys()):
            top_level = stage.engine_args.get(key)
            if None not in (top_level, nested[key]) and top_level != nested[key]:
                message = f"has no effect, as {stage.name} has {nested[key]} in parallel_config; set it there"
                yield Obstacle([stage], key, message)


def _devices_of_omitted_stages(resolved: ResolvedPipeline, entry: Accelerator) -> Iterator[Obstacle]:
    """Yield the stages to which an overlay gives the devices of a stage that the overlay omits.

    The author probably meant to remove the omitted stage, which an overlay cannot do.
    """
    overlay = resolved.deploy_values(entry).get("platforms", {}).get(entry.platform, {})
    listed = merging.stages_by_id(overlay)
    if not listed:
        return
    without_overlay = resolved.sizing(None, entry).stages
    for stage, other in itertools.permutations(resolved.sizing(entry.platform, entry).stages, 2):
        other_devices = set(other.devices)
        shares_with_overlay = not other_devices.isdisjoint(stage.devices)
        shares_without_overlay = not other_devices.isdisjoint(without_overlay[stage.id].devices)
        if shares_with_overlay and not shares_without_overlay and other.id not in listed:
            yield Obstacle(
                [stage],
                "devices",
                f"the {entry.platform} overlay gives {stage.name} a device of {other.name}, which it "
                "leaves out. An overlay cannot drop a stage, so they would share it; list it too, or "
                "use a pipeline without it",
            )


_SIZING_CHECKS = (
    _unfilled_batches,
    _overcommitted_devices,
    _kv_receivers_without_sender,
    _conflicting_parallel_sizes,
    _devices_of_omitted_stages,
)
