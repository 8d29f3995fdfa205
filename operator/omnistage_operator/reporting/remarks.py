"""What to tell the user about a plan: why something has no room, what may be a mistake, what was rewired."""

import itertools
from collections.abc import Iterator
from typing import TypeVar

from omnistage_api import resolve
from omnistage_api.platforms import Platform
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec, Placement, StageOptions
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import runtimes
from omnistage_operator.changes import provisioning
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.planning import Plan, Planner
from omnistage_operator.health import refusals
from omnistage_operator.manifests import gateway, network
from omnistage_operator.observed import Observed, Part
from omnistage_operator.reporting import doubts
from omnistage_operator.troubles import Trouble, joined
from omnistage_operator.wanted import arrangements, goals
from omnistage_operator.wanted.units import Option, Unit

_Holder = TypeVar("_Holder", Placement, StageOptions)


def troubles(plan: Plan) -> list[Trouble]:
    step = plan.step
    found = [trouble for explain in step.unplaced for trouble in explain()]
    offered = _offered(plan)
    for goal, other in zip(plan.planner.course.goals[1:], plan.alternatives, strict=False):
        units = (unit for role in goal.stages for unit in role.units)
        if offered & {option.entry.platform for unit in units for option in unit.options}:
            found += [trouble for explain in other.unplaced for trouble in explain()]
    if found and not step.placed and not step.blocked:
        found[-1] = found[-1]._replace(message=" ".join([found[-1].message, *_hints(plan)]))
    if step.floats:
        found = [Trouble(Reason.PROVISIONING, f"{text} Its pod waits for a new node.") for _, text in found]
    if found and (pause := plan.planner.refused.get(provisioning.PAUSE)):
        found.append(Trouble(Reason.NO_ROOM, f"{pause} New nodes will be asked for again later."))
    if found:
        found = [*_preempted(plan), *found]
    blocked = [step.blocked] if step.blocked and not step.floats else []
    return list(dict.fromkeys([*blocked, *_lost(plan), *found, *step.troubles, *_gateway_rejections(plan)]))


def _gateway_rejections(plan: Plan) -> list[Trouble]:
    """Why the namespace's rules admit no gateway pod, while the revision has none that is ready."""
    revision = plan.goal.revision
    if plan.planner.seen.is_fronted(revision.id):
        return []
    return [Trouble(Reason.CREATE_REFUSED, sentence) for sentence in gateway.pod(revision).rejections]


def warnings(plan: Plan) -> list[str]:
    found = doubts.of(plan.goal.revision, [each for parts in _current(plan) for each in parts], plan.room)
    found += network.warnings(plan.goal.revision, plan.planner.seen)
    return [*found, *(problem.sentence() for problem in plan.planner.course.tolerated)]


def changes(plan: Plan) -> list[str]:
    """What the runtime changed in the deploy spec, to suit where the pods are."""
    spec = plan.goal.revision.pipeline.spec
    shapes = dict.fromkeys(tuple(option for _, _, option in parts) for parts in _current(plan))
    found = (runtimes.of(spec).changes(spec, [(o.entry, o.group) for o in shape]) for shape in shapes)
    return list(dict.fromkeys(itertools.chain(*found)))


def _current(plan: Plan) -> list[list[tuple[Part, Unit, Option]]]:
    """The parts of each replica that runs the current spec, or is about to."""
    return [
        list(role.options_of(replica))
        for replica in (*plan.planner.seen.replicas, *plan.step.replicas)
        for role in plan.goal.stages
        if replica.live and plan.goal.is_current(replica, role)
    ]


def _offered(plan: Plan) -> set[Platform]:
    return {offer.platform for node in plan.room.nodes.values() for offer in node.stock.counts}


def _hints(plan: Plan) -> Iterator[str]:
    """Accelerators that the user did not name, and on which the whole pipeline would fit."""
    pipeline, settings = plan.goal.revision.pipeline, plan.planner.settings
    spec = pipeline.spec
    ids = [i for i in range(len(resolve.stages(spec))) if not resolve.is_cpu_stage(spec, i)]
    for platform in sorted(_offered(plan)):
        lacking = [i for i in ids if all(e.platform != platform for e in arrangements.accelerators(spec, i))]
        if not lacking:
            continue
        stages = joined([resolve.stages(spec)[i].model_stage for i in lacking])
        allowed = f"{platform} allowed" + (f" for {stages}" if lacking != ids else "")
        wider = goals.of(
            pipeline.model_copy(update={"spec": _allowing(spec, platform)}), settings, Observed()
        )
        step = Planner(Course(wider), settings, Observed(), plan.planner.now).plan(plan.room).step
        nodes = sorted({p.node for each in step.replicas for p in each.parts if p.platform == platform})
        if step.placed and nodes:
            yield f"With {allowed} it would fit on {', '.join(nodes[:3])}."


def _preempted(plan: Plan) -> Iterator[Trouble]:
    for (stage, node), message in plan.planner.refused.items():
        if refusals.is_preemption(message):
            cause = f"The scheduler preempted the pod of {stage} on {node}, for one of a higher priority."
            yield Trouble(Reason.PREEMPTED, f"{cause} To prevent that, raise spec.priorityClassName.")


def _lost(plan: Plan) -> Iterator[Trouble]:
    hazards = plan.hazards
    kept = (each for each in plan.planner.seen.replicas if each.live and each not in plan.step.delete)
    for pod in filter(hazards.is_down, (part.pods[0] for each in kept for part in each.parts)):
        when = "as soon as there is room" if hazards.is_lost(pod) else "after placement.lostNodeSeconds"
        said = f"The node {pod.node} of the pod {pod.name} is not ready."
        yield Trouble(Reason.NODE_LOST, f"{said} Its stages are placed again {when}.")


def _allowing(spec: PipelineSpec, platform: Platform) -> PipelineSpec:
    def widened(holder: _Holder) -> _Holder:
        more = [*holder.accelerators, Accelerator(platform=platform)]
        return holder.model_copy(update={"accelerators": more}) if holder.accelerators else holder

    return spec.model_copy(
        update={"placement": widened(spec.placement), "stages": list(map(widened, spec.stages))}
    )
