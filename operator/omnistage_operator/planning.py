"""The whole of one pass's decision: which arrangement, which step, and what to tell the user about it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from omnistage_api import resolve
from omnistage_api.pipeline import Accelerator, OmniPipeline, PipelineSpec, Placement, StageOptions
from omnistage_api.platforms import Platform
from omnistage_api.status import Reason
from omnistage_operator import arrangements, doubts, fit, names, provisioning, revisions, roles, runtimes
from omnistage_operator.inventory import Inventory
from omnistage_operator.manifests import support
from omnistage_operator.observed import Observed, Part, Replica
from omnistage_operator.rollout import Goal, Rollout
from omnistage_operator.settings import Settings
from omnistage_operator.steps import Step
from omnistage_operator.troubles import Trouble
from omnistage_operator.units import Option, Unit

_Holder = TypeVar("_Holder", Placement, StageOptions)


@dataclass(frozen=True)
class Planner:
    """Holds all that a plan depends on but the room, so that a waiting pipeline is cheap to try again."""

    pipeline: OmniPipeline
    settings: Settings
    seen: Observed
    refused: fit.Refused
    doomed: Mapping[Replica, str]
    now: datetime

    @cached_property
    def goals(self) -> list[Goal]:
        """One for each arrangement. One that is starting or serving comes first, as pods never move."""
        found = []
        for arrangement in arrangements.of(self.pipeline.spec):
            revision = revisions.target(self.pipeline, arrangement, self.settings, self.seen)
            stages = {
                role: support.stage(revision, role, self.seen.find("OmniStage", revision.name(role.name)))
                for role in roles.of(revision, arrangement)
            }
            found.append(Goal(revision, stages))
        running = {each.revision for each in self.seen.replicas if each.live and each.placed}
        starting = running - {self.seen.served}
        return sorted(found, key=lambda g: (g.revision.id not in starting, g.revision.id != self.seen.served))

    def plan(self, room: Inventory) -> "Plan":
        metadata = self.pipeline.metadata
        others = room.without((metadata.namespace, names.child(metadata.name)))
        tried = []
        for goal in self.goals:
            tried.append(Rollout(goal, self.seen, others, self.refused, self.doomed))
            if tried[-1].plan().placed:
                tried = tried[-1:]
                break
        provisioning.complete(tried[0], self.seen, self.now)
        return Plan(self, room, tried[0].goal, tried[0].step, [each.step for each in tried[1:]])


@dataclass(frozen=True)
class Plan:
    planner: Planner
    room: Inventory
    goal: Goal
    step: Step
    alternatives: list[Step]
    """For the other arrangements, none of which fits either."""

    def troubles(self) -> list[Trouble]:
        found = [trouble for explain in self.step.unplaced for trouble in explain()]
        offered = self._offered()
        for goal, step in zip(self.planner.goals[1:], self.alternatives, strict=False):
            units = (unit for role in goal.stages for unit in role.units)
            if offered & {option.entry.platform for unit in units for option in unit.options}:
                found += [trouble for explain in step.unplaced for trouble in explain()]
        if found and not self.step.placed:
            found[-1] = found[-1]._replace(message=" ".join([found[-1].message, *self._hints()]))
        if self.step.floats:
            found = [
                Trouble(Reason.PROVISIONING, f"{text} Its pod waits for a new node.") for _, text in found
            ]
        if found and (pause := self.planner.refused.get(provisioning.PAUSE)):
            found.append(Trouble(Reason.NO_ROOM, f"{pause} New nodes will be asked for again later."))
        return list(dict.fromkeys([*found, *self.step.troubles, *self._lost()]))

    def warnings(self) -> list[str]:
        return doubts.of(self.goal.revision, [each for parts in self._current for each in parts], self.room)

    def changes(self) -> list[str]:
        """What the runtime changed in the deploy spec, to suit where the pods are."""
        spec = self.planner.pipeline.spec
        shapes = dict.fromkeys(tuple(option for _, _, option in parts) for parts in self._current)
        found = (runtimes.of(spec).changes(spec, [(o.entry, o.group) for o in shape]) for shape in shapes)
        return list(dict.fromkeys(itertools.chain(*found)))

    @cached_property
    def _current(self) -> list[list[tuple[Part, Unit, Option]]]:
        """The parts of each replica that runs the current spec, or is about to."""
        return [
            list(role.options_of(replica))
            for replica in (*self.planner.seen.replicas, *self.step.replicas)
            for role in self.goal.stages
            if replica.live and self.goal.is_current(replica, role)
        ]

    def _offered(self) -> set[Platform]:
        return {offer.platform for node in self.room.nodes.values() for offer in node.stock.counts}

    def _hints(self) -> Iterator[str]:
        """Accelerators that the user did not name, and on which the whole pipeline would fit."""
        pipeline = self.planner.pipeline
        spec = pipeline.spec
        ids = [i for i in range(len(resolve.stages(spec))) if not resolve.is_cpu_stage(spec, i)]
        for platform in sorted(self._offered()):
            lacking = [
                i for i in ids if all(e.platform != platform for e in arrangements.accelerators(spec, i))
            ]
            if not lacking:
                continue
            stages = " and ".join(resolve.stages(spec)[i].model_stage for i in lacking)
            allowed = f"{platform} allowed" + (f" for {stages}" if lacking != ids else "")
            wider = pipeline.model_copy(update={"spec": _allowing(spec, platform)})
            planner = Planner(wider, self.planner.settings, Observed(), {}, {}, self.planner.now)
            step = planner.plan(self.room).step
            nodes = sorted({p.node for each in step.replicas for p in each.parts if p.platform == platform})
            if step.placed and nodes:
                yield f"With {allowed} it would fit on {', '.join(nodes[:3])}."

    def _lost(self) -> Iterator[Trouble]:
        kept = (each for each in self.planner.seen.replicas if each.live and each not in self.step.delete)
        for pod in (part.pods[0] for each in kept for part in each.parts):
            node = self.room.nodes.get(pod.node)
            if node and not node.ready:
                then = "It is replaced once Kubernetes evicts it; delete it to hurry that."
                yield Trouble(
                    Reason.NODE_LOST, f"The node {node.name} of the pod {pod.name} is not ready. {then}"
                )


def _allowing(spec: PipelineSpec, platform: Platform) -> PipelineSpec:
    def widened(holder: _Holder) -> _Holder:
        more = [*holder.accelerators, Accelerator(platform=platform)]
        return holder.model_copy(update={"accelerators": more}) if holder.accelerators else holder

    return spec.model_copy(
        update={"placement": widened(spec.placement), "stages": list(map(widened, spec.stages))}
    )
