"""Suggests vendors that the manifest does not allow, and on which a waiting pipeline would fit."""

from collections.abc import Iterator
from typing import TypeVar

from omnistage_api.platforms import Platform
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator, OmniPipeline, Placement, StageOptions
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired import layouts, states
from omnistage_operator.issues import join_words
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan, Planner

_MAX_NODES_NAMED = 3
_WithAccelerators = TypeVar("_WithAccelerators", Placement, StageOptions)


def platforms_in(inventory: Inventory) -> set[Platform]:
    """Return the platforms that some node has devices of."""
    nodes = (inventory.nodes[alike.first] for alike in inventory.index.profiles)
    return {offer.platform for node in nodes for offer in node.devices.counts}


def for_plan(plan: Plan) -> Iterator[str]:
    """Yield a sentence for each platform that would let the whole pipeline fit, if it were allowed."""
    resolved = plan.desired.revision.resolved
    device_stages = [
        stage_id for stage_id in range(len(resolved.stages)) if not resolved.is_cpu_stage(stage_id)
    ]
    for platform in sorted(platforms_in(plan.inventory)):
        excluding = [stage_id for stage_id in device_stages if not _allows(resolved, stage_id, platform)]
        if not excluding:
            continue
        nodes = _nodes_if_allowed(plan, platform)
        if not nodes:
            continue
        allowed = f"{platform} allowed"
        if excluding != device_stages:
            stage_names = [resolved.stages[stage_id].model_stage for stage_id in excluding]
            allowed += f" for {join_words(stage_names)}"
        yield f"With {allowed} it would fit on {', '.join(nodes[:_MAX_NODES_NAMED])}."


def _allows(resolved: ResolvedPipeline, stage_id: int, platform: Platform) -> bool:
    return any(entry.platform == platform for entry in layouts.accelerators(resolved, stage_id))


def _nodes_if_allowed(plan: Plan, platform: Platform) -> list[str]:
    """Return the platform's nodes that the pipeline would use if it were new, or none if it would not fit."""
    settings = plan.planner.settings
    pipeline = _pipeline_allowing(plan.desired.revision.pipeline, platform)
    specs = EffectiveSpecs(states.for_pipeline(pipeline, settings, ObservedState()))
    actions = Planner(specs, settings, ObservedState(), plan.now).plan(plan.inventory).actions
    if not actions.placed:
        return []
    parts = (part for replica in actions.planned_replicas for part in replica.parts)
    return sorted({part.node for part in parts if part.platform == platform})


def _pipeline_allowing(pipeline: OmniPipeline, platform: Platform) -> OmniPipeline:
    """Return the pipeline with the platform added to each of its lists of accelerators."""

    def widened(options: _WithAccelerators) -> _WithAccelerators:
        if not options.accelerators:
            return options
        accelerators = [*options.accelerators, Accelerator(platform=platform)]
        return options.model_copy(update={"accelerators": accelerators})

    spec = pipeline.spec
    changes = {"placement": widened(spec.placement), "stages": [widened(stage) for stage in spec.stages]}
    return pipeline.model_copy(update={"spec": spec.model_copy(update=changes)})
