"""What to tell the user about a plan: why something has no room, what may be a mistake, what was rewired."""

import itertools
from collections.abc import Iterator
from typing import TypeVar

from omnistage_api.platforms import Platform
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec, Placement, StageOptions
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.desired import layouts, states
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.health import node_rejections
from omnistage_operator.issues import Issue, join_words
from omnistage_operator.manifests import gateway, network
from omnistage_operator.observed import ObservedState, ReplicaPart
from omnistage_operator.podspec import runtimes
from omnistage_operator.rollout import provisioning
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.status import plan_warnings

_Holder = TypeVar("_Holder", Placement, StageOptions)


def placement_issues(plan: Plan) -> list[Issue]:
    actions = plan.actions
    found = [issue for explain in actions.unplaced for issue in explain()]
    offered = _offered(plan)
    for desired, other in zip(plan.planner.specs.desired_states[1:], plan.alternatives, strict=False):
        units = (unit for role in desired.roles for unit in role.units)
        if offered & {option.entry.platform for unit in units for option in unit.options}:
            found += [issue for explain in other.unplaced for issue in explain()]
    if found and not actions.placed and not actions.blocked:
        found[-1] = found[-1]._replace(message=" ".join([found[-1].message, *_hints(plan)]))
    if actions.has_unpinned_pods:
        found = [Issue(Reason.PROVISIONING, f"{text} Its pod waits for a new node.") for _, text in found]
    if found and (pause := plan.planner.rejections.get(provisioning.BACKOFF_KEY)):
        found.append(Issue(Reason.NO_ROOM, f"{pause} New nodes will be asked for again later."))
    if found:
        found = [*_preempted(plan), *found]
    blocked = [actions.blocked] if actions.blocked and not actions.has_unpinned_pods else []
    return list(dict.fromkeys([*blocked, *_lost(plan), *found, *actions.issues, *_gateway_rejections(plan)]))


def _gateway_rejections(plan: Plan) -> list[Issue]:
    """Why the namespace's rules admit no gateway pod, while the revision has none that is ready."""
    revision = plan.desired.revision
    if plan.planner.observed.has_active_gateway(revision.id):
        return []
    return [Issue(Reason.CREATE_REFUSED, sentence) for sentence in gateway.pod_template(revision).rejections]


def warnings(plan: Plan) -> list[str]:
    found = plan_warnings.for_revision(
        plan.desired.revision, [each for parts in _current(plan) for each in parts], plan.inventory
    )
    found += network.warnings(plan.desired.revision, plan.planner.observed)
    return [*found, *(problem.sentence() for problem in plan.planner.specs.tolerated)]


def wiring_changes(plan: Plan) -> list[str]:
    """What the runtime changed in the deploy spec, to suit where the pods are."""
    resolved = plan.desired.revision.resolved
    shapes = dict.fromkeys(tuple(option for _, _, option in parts) for parts in _current(plan))
    found = (
        runtimes.for_pipeline(resolved).changes(resolved, [(o.entry, o.group) for o in shape])
        for shape in shapes
    )
    return list(dict.fromkeys(itertools.chain(*found)))


def _current(plan: Plan) -> list[list[tuple[ReplicaPart, PlacementUnit, AcceleratorOption]]]:
    """The parts of each replica that runs the current spec, or is about to."""
    return [
        list(role.options_of(replica))
        for replica in (*plan.planner.observed.replicas, *plan.actions.planned_replicas)
        for role in plan.desired.roles
        if replica.live and plan.desired.is_current(replica, role)
    ]


def _offered(plan: Plan) -> set[Platform]:
    return {offer.platform for node in plan.inventory.nodes.values() for offer in node.devices.counts}


def _hints(plan: Plan) -> Iterator[str]:
    """Accelerators that the user did not name, and on which the whole pipeline would fit."""
    pipeline, settings = plan.desired.revision.pipeline, plan.planner.settings
    resolved = plan.desired.revision.resolved
    ids = [i for i in range(len(resolved.stages)) if not resolved.is_cpu_stage(i)]
    for platform in sorted(_offered(plan)):
        lacking = [i for i in ids if all(e.platform != platform for e in layouts.accelerators(resolved, i))]
        if not lacking:
            continue
        stages = join_words([resolved.stages[i].model_stage for i in lacking])
        allowed = f"{platform} allowed" + (f" for {stages}" if lacking != ids else "")
        wider = states.for_pipeline(
            pipeline.model_copy(update={"spec": _allowing(resolved.spec, platform)}),
            settings,
            ObservedState(),
        )
        actions = (
            Planner(EffectiveSpecs(wider), settings, ObservedState(), plan.planner.now)
            .plan(plan.inventory)
            .actions
        )
        nodes = sorted(
            {p.node for each in actions.planned_replicas for p in each.parts if p.platform == platform}
        )
        if actions.placed and nodes:
            yield f"With {allowed} it would fit on {', '.join(nodes[:3])}."


def _preempted(plan: Plan) -> Iterator[Issue]:
    for (stage, node), message in plan.planner.rejections.items():
        if node_rejections.is_preemption(message):
            cause = f"The scheduler preempted the pod of {stage} on {node}, for one of a higher priority."
            yield Issue(Reason.PREEMPTED, f"{cause} To prevent that, raise spec.priorityClassName.")


def _lost(plan: Plan) -> Iterator[Issue]:
    node_health = plan.node_health
    kept = (each for each in plan.planner.observed.replicas if each.live and each not in plan.actions.delete)
    for pod in filter(node_health.is_down, (part.pods[0] for each in kept for part in each.parts)):
        when = "as soon as there is room" if node_health.is_lost(pod) else "after placement.lostNodeSeconds"
        said = f"The node {pod.node} of the pod {pod.name} is not ready."
        yield Issue(Reason.NODE_LOST, f"{said} Its stages are placed again {when}.")


def _allowing(spec: PipelineSpec, platform: Platform) -> PipelineSpec:
    def widened(holder: _Holder) -> _Holder:
        more = [*holder.accelerators, Accelerator(platform=platform)]
        return holder.model_copy(update={"accelerators": more}) if holder.accelerators else holder

    return spec.model_copy(
        update={"placement": widened(spec.placement), "stages": list(map(widened, spec.stages))}
    )
