"""Previews what the operator would do with manifests that are not applied yet, for `plan` and `render`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import names
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired import states
from omnistage_operator.dry_run import forecasts, scheduling_effects
from omnistage_operator.dry_run.predicted_cluster import PredictedCluster, key_of
from omnistage_operator.issues import join_words
from omnistage_operator.manifests import disruption_budgets, gateway, supporting
from omnistage_operator.observed import ObservedPod, ObservedState
from omnistage_operator.rollout.actions import NewReplica
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.settings import Settings
from omnistage_operator.status import messages as status_messages

_AWAITS_KUEUE = (
    f"It has the label {names.QUEUE}, so its stage pods start only after Kueue admits it. The plan takes no "
    "account of Kueue's quotas and flavors."
)


class Preview(NamedTuple):
    """Where one pipeline's pods would run and what would be created for it, or why it does not fit."""

    name: str
    stages: list[str]
    """The names of the stages, by stage id."""
    pods: list[ObservedPod]
    """The stage pods that have a node."""
    objects: list[Json]
    """The objects to create, except the Secret with the pipeline token, which only the operator may see."""
    reasons: list[str]
    """Why the pipeline does not fit. Empty if it fits."""
    warnings: list[str]
    wiring: list[str]
    """What the operator changes in the deploy spec to suit the placement."""
    rollout: forecasts.Forecast | None
    victims: Sequence[scheduling_effects.Victim] = ()
    """What the scheduler would move or preempt for it."""
    waits_in_queue: bool = False
    """Whether it does not fit, and would wait for capacity on the existing nodes."""

    @property
    def placed(self) -> bool:
        return not self.reasons

    @property
    def decisions(self) -> list[str]:
        """The explanations of the pods' placement, without repeats."""
        return list(dict.fromkeys(pod.why for pod in self.pods))

    def title(self, pod: ObservedPod) -> str:
        """Return the names of the pod's stages, joined by "+"."""
        return "+".join(self.stages[stage_id] for stage_id in pod.stage_ids)

    def summary(self) -> Json:
        """Return what `omnistage plan -o json` prints for the pipeline."""
        return {
            "name": self.name,
            "placed": self.placed,
            "reasons": self.reasons,
            "warnings": self.warnings,
            "pods": [_pod_summary(pod) for pod in self.pods],
            "decisions": self.decisions,
            "wiring": self.wiring,
            "rollout": self.rollout._asdict() if self.rollout else None,
            "preempts": [victim.summary() for victim in self.victims if not victim.is_moved],
            "moves": [victim.summary() for victim in self.victims if victim.is_moved],
        }


def for_pipelines(
    pipelines: Sequence[OmniPipeline],
    settings: Settings,
    inventory: Inventory,
    running: Sequence[Json] = (),
    now: datetime | None = None,
) -> Iterator[Preview]:
    """Yield a preview of each pipeline, placed in the capacity that the ones before it have left.

    `running` has the cluster's pipelines and their children, as far as they are known. A pipeline that is
    running is shown as its rollout would leave it.
    """
    cluster = PredictedCluster(settings, inventory, running, now or datetime.now(UTC))
    for pipeline in pipelines:
        preview = _with_missing_priority_class(pipeline, cluster) or _for_pipeline(pipeline, cluster)
        if (pipeline.metadata.labels or {}).get(names.QUEUE):
            preview.warnings.append(_AWAITS_KUEUE)
        yield preview


def _with_missing_priority_class(pipeline: OmniPipeline, cluster: PredictedCluster) -> Preview | None:
    """Return a preview that does not fit, if a stage cannot run without a class that the cluster lacks."""
    known = cluster.inventory.priority_classes
    if not known:
        # Every cluster has the system's classes, so the snapshot leaves the kind out.
        return None
    settings = cluster.settings_for(pipeline.metadata.namespace)
    for unit in states.for_pipeline(pipeline, settings, ObservedState())[0].units:
        missing_by_option = [
            {pod["spec"].get("priorityClassName") for pod in option.pods} - {None, "", *known}
            for option in unit.options
        ]
        if missing_by_option and all(missing_by_option):
            reason = (
                f"The PriorityClass {min(missing_by_option[0])} does not exist, so the API server would "
                f"reject the pods of {unit.title}. Create the class, or correct priorityClassName."
            )
            return Preview(
                pipeline.metadata.name,
                stages=[],
                pods=[],
                objects=[],
                reasons=[reason],
                warnings=[],
                wiring=[],
                rollout=None,
            )
    return None


def _for_pipeline(pipeline: OmniPipeline, cluster: PredictedCluster) -> Preview:
    """Return the pipeline's preview, and start the pipeline in the cluster if it fits."""
    prediction = forecasts.for_running_pipeline(pipeline, cluster)
    if prediction:
        plan = prediction.plan
        preview = _preview(plan, [*prediction.first_replicas, *plan.actions.new_replicas])
    else:
        plan = _plan_new_pipeline(pipeline, cluster)
        preview = _preview(plan, plan.actions.new_replicas)
    displaced = cluster.displaced.pop(key_of(plan.planner), [])
    victims = [scheduling_effects.victim_of(displacement, cluster) for displacement in displaced]
    preview = preview._replace(victims=victims)
    if victims or plan.demand:
        preview.warnings.extend(scheduling_effects.unknowns(plan, cluster))
    awaited_nodes = sorted(cluster.awaited_nodes.pop(key_of(plan.planner), ()))
    if not _fits(plan):
        preview.reasons.extend(scheduling_effects.blocking_reservations(plan, cluster))
        return preview._replace(waits_in_queue=plan.demand is not None and not plan.actions.has_unpinned_pods)

    if awaited_nodes:
        preview.warnings.append(
            f"It must wait for pods that are already leaving {join_words(awaited_nodes)}."
        )
    cluster.start(plan)
    if prediction is None:
        return preview._replace(rollout=forecasts.for_new_pipeline(plan, cluster))
    if prediction.forecast.is_warning:
        preview.warnings.append(prediction.forecast.message)
    return preview._replace(rollout=prediction.forecast)


def _plan_new_pipeline(pipeline: OmniPipeline, cluster: PredictedCluster) -> Plan:
    settings = cluster.settings_for(pipeline.metadata.namespace)
    nothing = ObservedState()
    specs = EffectiveSpecs(states.for_pipeline(pipeline, settings, nothing))
    return cluster.schedule(Planner(specs, settings, nothing, cluster.now))


def _fits(plan: Plan) -> bool:
    return plan.actions.placed and not gateway.pod_template(plan.desired.revision).rejections


def _preview(plan: Plan, new_replicas: Sequence[NewReplica]) -> Preview:
    """Return the preview of a plan, without a forecast of its rollout."""
    revision = plan.desired.revision
    replicas = [*plan.observed.replicas, *plan.actions.planned_replicas]
    warnings = status_messages.warnings(plan)
    reasons = [issue.message for issue in status_messages.placement_issues(plan)]
    objects = []
    if replicas:
        objects += supporting.objects(revision)
        objects += plan.desired.omni_stages.values()
        objects += [body for new_replica in new_replicas for body in new_replica.objects]
    preview = Preview(
        name=revision.pipeline.metadata.name,
        stages=[stage.model_stage for stage in revision.graph.stages],
        pods=[],
        objects=objects,
        reasons=reasons,
        warnings=warnings,
        wiring=[],
        rollout=None,
    )
    if not _fits(plan):
        return preview
    pinned = [pod for replica in replicas for pod in replica.pods if pod.node]
    budgets = disruption_budgets.build(revision, replicas, [revision.id])
    return preview._replace(
        pods=sorted(pinned, key=lambda pod: pod.stage_ids),
        objects=[*objects, gateway.deployment(revision), *budgets],
        reasons=[],
        warnings=[*warnings, *(f"A further replica must wait. {reason}" for reason in reasons)],
        wiring=status_messages.wiring_changes(plan),
    )


def _pod_summary(pod: ObservedPod) -> Json:
    return {
        "stageIds": pod.stage_ids,
        "node": pod.node,
        "platform": pod.platform,
        "resource": pod.resource or None,
        "devices": pod.devices,
    }
