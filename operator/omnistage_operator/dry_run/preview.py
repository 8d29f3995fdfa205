"""What the operator would do with manifests that it has not seen yet. `plan` and `render` print this."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired import states
from omnistage_operator.dry_run import forecasts
from omnistage_operator.manifests import disruption_budgets, gateway, supporting
from omnistage_operator.observed import ObservedPod, ObservedState
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Planner
from omnistage_operator.settings import Settings
from omnistage_operator.status import messages as status_messages


class Preview(NamedTuple):
    """Where one pipeline's pods would run and what would be created for it, or why it does not fit."""

    name: str
    stages: list[str]
    pods: list[ObservedPod]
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

    def title(self, pod: ObservedPod) -> str:
        return "+".join(self.stages[stage_id] for stage_id in pod.stage_ids)

    def summary(self) -> Json:
        head = {"name": self.name, "placed": self.placed, "reasons": self.reasons, "warnings": self.warnings}
        pods = [_summary(pod) for pod in self.pods]
        rollout = self.rollout._asdict() if self.rollout else None
        return head | {"pods": pods, "decisions": self.decisions, "wiring": self.wiring, "rollout": rollout}


def for_pipelines(
    pipelines: Sequence[OmniPipeline], settings: Settings, inventory: Inventory, running: Sequence[Json] = ()
) -> Iterator[Preview]:
    """Each is placed in what the ones before it left. One that runs is shown as its rollout would leave it.

    `running` has the cluster's pipelines and their children, as far as they are known.
    """
    for pipeline in pipelines:
        settings = settings.for_namespace(inventory.admission.get(pipeline.metadata.namespace))
        prediction = forecasts.for_running_pipeline(pipeline, settings, inventory, running)
        if prediction:
            plan = prediction.plan
            new_replicas = [*prediction.first_replicas, *plan.actions.new_replicas]
        else:
            specs = EffectiveSpecs(states.for_pipeline(pipeline, settings, ObservedState()))
            plan = Planner(specs, settings, ObservedState(), datetime.now(UTC)).plan(inventory)
            new_replicas = plan.actions.new_replicas
        existing = plan.planner.observed.replicas
        replicas = [*existing, *plan.actions.planned_replicas]
        revision, warnings = plan.desired.revision, status_messages.warnings(plan)
        head = pipeline.metadata.name, [stage.model_stage for stage in revision.graph.stages]
        messages = [issue.message for issue in status_messages.placement_issues(plan)]
        created = [body for new_replica in new_replicas for body in new_replica.objects]
        objects = (
            [*supporting.objects(revision), *plan.desired.omni_stages.values(), *created] if replicas else []
        )
        if gateway.pod_template(revision).rejections or not plan.actions.placed:
            yield Preview(*head, [], objects, messages, warnings, [], None)
            continue
        pods = [pod for replica in replicas for pod in replica.pods]
        objects += [
            gateway.deployment(revision),
            *disruption_budgets.build(revision, replicas, [revision.id]),
        ]
        warnings += [f"A further replica must wait. {message}" for message in messages]
        forecast = prediction.forecast if prediction else None
        warnings += [forecast.message] if forecast and forecast.is_warning else []
        key = pipeline.metadata.namespace, revision.name()
        inventory = inventory.with_reservations(
            key,
            [*(hold for replica in existing for hold in replica.reservations), *plan.actions.reservations],
        )
        pinned = sorted((pod for pod in pods if pod.node), key=lambda pod: pod.stage_ids)
        later = forecast or forecasts.for_new_pipeline(plan, inventory)
        yield Preview(*head, pinned, objects, [], warnings, status_messages.wiring_changes(plan), later)


def _summary(pod: ObservedPod) -> Json:
    return {
        "stageIds": pod.stage_ids,
        "node": pod.node,
        "platform": pod.platform,
        "resource": pod.resource or None,
        "devices": pod.devices,
    }
