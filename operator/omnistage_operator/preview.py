"""What the operator would do with manifests that it has not seen yet. `plan` and `render` print this."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import forecasts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.planning import Planner
from omnistage_operator.manifests import budgets, gateway, support
from omnistage_operator.observed import Observed, Pod
from omnistage_operator.reporting import remarks
from omnistage_operator.settings import Settings
from omnistage_operator.wanted import goals


class Preview(NamedTuple):
    """Where one pipeline's pods would run and what would be created for it, or why it does not fit."""

    name: str
    stages: list[str]
    pods: list[Pod]
    """Those that have a node."""
    objects: list[Json]
    """All but the Secret with the pipeline's token, which only the operator should ever see."""
    reasons: list[str]
    warnings: list[str]
    wiring: list[str]
    rollout: forecasts.Forecast | None

    @property
    def placed(self) -> bool:
        return not self.reasons

    @property
    def decisions(self) -> list[str]:
        return list(dict.fromkeys(pod.why for pod in self.pods))

    def title(self, pod: Pod) -> str:
        return "+".join(self.stages[stage_id] for stage_id in pod.stage_ids)

    def summary(self) -> Json:
        head = {"name": self.name, "placed": self.placed, "reasons": self.reasons, "warnings": self.warnings}
        pods = [_summary(pod) for pod in self.pods]
        rollout = self.rollout._asdict() if self.rollout else None
        return head | {"pods": pods, "decisions": self.decisions, "wiring": self.wiring, "rollout": rollout}


def of(
    pipelines: Sequence[OmniPipeline], settings: Settings, room: Inventory, running: Sequence[Json] = ()
) -> Iterator[Preview]:
    """Each is placed in what the ones before it left. One that runs is shown as its rollout would leave it.

    `running` has the cluster's pipelines and their children, as far as they are known.
    """
    for pipeline in pipelines:
        settings = settings.under(room.admission.get(pipeline.metadata.namespace))
        prediction = forecasts.of_running(pipeline, settings, room, running)
        if prediction:
            plan = prediction.plan
            launches = [*prediction.first_launches, *plan.step.launches]
        else:
            course = Course(goals.of(pipeline, settings, Observed()))
            plan = Planner(course, settings, Observed(), datetime.now(UTC)).plan(room)
            launches = plan.step.launches
        existing = plan.planner.seen.replicas
        replicas = [*existing, *plan.step.replicas]
        revision, warnings = plan.goal.revision, remarks.warnings(plan)
        head = pipeline.metadata.name, [stage.model_stage for stage in revision.graph.stages]
        messages = [trouble.message for trouble in remarks.troubles(plan)]
        created = [body for launch in launches for body in launch.objects]
        objects = [*support.objects(revision), *plan.goal.stages.values(), *created] if replicas else []
        if gateway.pod(revision).rejections or not plan.step.placed:
            yield Preview(*head, [], objects, messages, warnings, [], None)
            continue
        pods = [pod for replica in replicas for pod in replica.pods]
        objects += [gateway.deployment(revision), *budgets.build(revision, replicas, [revision.id])]
        warnings += [f"A further replica must wait. {message}" for message in messages]
        forecast = prediction.forecast if prediction else None
        warnings += [forecast.message] if forecast and forecast.hurts else []
        key = pipeline.metadata.namespace, revision.name()
        room = room.rebooking(
            key, [*(hold for replica in existing for hold in replica.holds), *plan.step.holds]
        )
        pinned = sorted((pod for pod in pods if pod.node), key=lambda pod: pod.stage_ids)
        later = forecast or forecasts.of_new(plan, room)
        yield Preview(*head, pinned, objects, [], warnings, remarks.changes(plan), later)


def _summary(pod: Pod) -> Json:
    return {
        "stageIds": pod.stage_ids,
        "node": pod.node,
        "platform": pod.platform,
        "resource": pod.resource or None,
        "devices": pod.devices,
    }
