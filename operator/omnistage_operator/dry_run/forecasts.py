"""Forecasts how a change would be rolled out to a running pipeline, and where its new pods would go."""

import dataclasses
import uuid
from typing import Literal, NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import names
from omnistage_operator.desired import states
from omnistage_operator.dry_run.predicted_cluster import PredictedCluster, key_of
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.rollout import effective_specs, last_known_good, vendors
from omnistage_operator.rollout.actions import NewReplica
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.settings import Settings

Change = Literal["This", "NewRevision"]
Effect = Literal["None", "Surge", "InTurn", "Wait", "Downtime", "NoRoom", "Unknown"]

KINDS = ("Pod", "OmniStage", "Deployment", "ConfigMap", "ResourceClaim")
"""The kinds of a pipeline's children that a forecast reads."""

_SUBJECTS: dict[Change, str] = {"This": "This change", "NewRevision": "A new revision"}
_EFFECTS: dict[Effect, str] = {
    "None": "replaces no stage pod.",
    "Surge": "fits beside the old pods, which serve until the new ones are ready.",
    "InTurn": "has no spare capacity, and replaces one replica at a time while the others serve.",
    "Wait": "would wait: it fits only if the pipeline stops serving. Free a device, or set "
    "spec.rollout.whenNoRoom: Replace to accept the downtime.",
    "Downtime": "would stop serving until its pods have loaded, as spec.rollout.whenNoRoom: Replace allows.",
    "NoRoom": "would not fit even in place of the old pods, which would go on serving.",
    "Unknown": "cannot be forecast, because placement reached its step limit.",
}
# For a pipeline that has no pods yet.
_LATER_SURGE = "Once it runs, a new revision would have the capacity to start beside it."
_LATER_DISPLACEMENT = "Once it runs, a new revision would move or preempt other pods to start beside it."


class Forecast(NamedTuple):
    """How a change would be rolled out."""

    change: Change
    """`This` is the change from the running spec to the manifest. `NewRevision` is any change that makes a
    new revision, and is used if the running spec is not known."""
    effect: Effect
    message: str

    @classmethod
    def of(cls, change: Change, effect: Effect) -> "Forecast":
        return cls(change, effect, f"{_SUBJECTS[change]} {_EFFECTS[effect]}")

    @property
    def is_warning(self) -> bool:
        return self.effect in ("Wait", "Downtime", "NoRoom", "Unknown")


class Prediction(NamedTuple):
    """The forecast for a running pipeline, and the replicas that it would end up with."""

    forecast: Forecast
    first_replicas: list[NewReplica]
    """The replicas that the first step would create."""
    plan: Plan
    """The plan for the remaining replicas, once the first replicas are ready and the old ones are gone."""


def for_running_pipeline(pipeline: OmniPipeline, cluster: PredictedCluster) -> Prediction | None:
    """Return what applying the manifest would do to the pipeline of the same name.

    Return None if the cluster shows neither a pod of that pipeline nor that it has served.
    """
    key = pipeline.metadata.namespace, names.child(pipeline.metadata.name)
    settings = cluster.settings_for(pipeline.metadata.namespace)
    observed = ObservedState(cluster.children.get(key, ()))
    applied = cluster.applied.get(key)
    served_revision = (applied or {}).get("status", {}).get("revision")
    if applied and served_revision and observed.of_kind("ConfigMap", served_revision):
        observed = dataclasses.replace(observed, served_revision=served_revision)
        specs = _specs_for_edit(pipeline, applied, settings, observed)
        return _predict("This", specs, settings, cluster, observed)

    # Only the pods are known, so the manifest cannot be compared with the spec that runs.
    live = [replica for replica in observed.replicas if replica.live]
    if not live:
        return None
    oldest = min(live, key=lambda replica: (not replica.ready, replica.creation_order))
    observed = dataclasses.replace(observed, served_revision=oldest.revision)
    specs = _specs_for_new_revision(pipeline, settings, observed)
    return _predict("NewRevision", specs, settings, cluster, observed)


def for_new_pipeline(plan: Plan, cluster: PredictedCluster) -> Forecast:
    """Return the forecast for a later new revision. The cluster must have started the plan."""
    revision = plan.desired.revision
    settings = plan.planner.settings
    observed = ObservedState(cluster.children[key_of(plan.planner)], revision.id)
    specs = _specs_for_new_revision(revision.pipeline, settings, observed)
    decision = cluster.decide(Planner(specs, settings, observed, cluster.now))
    if decision.trial and decision.nomination and decision.nomination.displacements:
        return Forecast("NewRevision", _effect(decision.trial.result), _LATER_DISPLACEMENT)
    forecast = Forecast.of("NewRevision", _effect(decision.attempt.result))
    return forecast._replace(message=_LATER_SURGE) if forecast.effect == "Surge" else forecast


def _specs_for_edit(
    pipeline: OmniPipeline, applied: Json, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    """Return the specs that the operator would select if the manifest were applied over `applied`."""
    annotations = applied["metadata"].get("annotations", {}) | pipeline.metadata.annotations
    metadata = applied["metadata"] | {"annotations": annotations}
    body: Json = pipeline.model_dump(mode="json", exclude_unset=True) | {"metadata": metadata, "status": {}}
    try:
        last = last_known_good.read(applied, observed)
    except last_known_good.UnreadableError:
        last = None
    return effective_specs.select_specs(body, last, settings, observed)._replace(suspended=False)


def _specs_for_new_revision(
    pipeline: OmniPipeline, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    """Return specs that roll the manifest out as a new revision, even if it is the one that serves."""
    desired_states = states.for_pipeline(pipeline, settings, observed)
    if any(desired.revision.id == observed.served_revision for desired in desired_states):
        metadata = pipeline.metadata.model_copy(update={"annotations": {names.RESTART: uuid.uuid4().hex}})
        restarted = pipeline.model_copy(update={"metadata": metadata})
        desired_states = states.for_pipeline(restarted, settings, observed)
    in_use = vendors.in_use(observed, observed.served_revision, {})
    return EffectiveSpecs(
        vendors.states_on_same_vendors(desired_states, in_use, observed),
        is_rolling_out=True,
        allows_downtime=pipeline.spec.rollout.when_no_room == "Replace",
        vendors=in_use,
    )


def _predict(
    change: Change,
    specs: EffectiveSpecs,
    settings: Settings,
    cluster: PredictedCluster,
    observed: ObservedState,
) -> Prediction:
    """Plan the rollout's first step, and then the rest as if the old replicas were gone."""
    first_step = cluster.schedule(Planner(specs, settings, observed, cluster.now))
    desired = first_step.desired
    first_replicas = [
        new_replica
        for new_replica in first_step.actions.new_replicas
        if new_replica.candidates and desired.matches(new_replica.replica)
    ]

    children = [body for body in observed.children if body["kind"] not in ("Pod", "ResourceClaim")]
    for replica in observed.replicas:
        if _stays(replica, first_step):
            children += [pod.body for pod in replica.pods]
            children += replica.claims
    after = ObservedState([*children, *cluster.ready_objects(first_replicas)], observed.served_revision)

    # A role that is scaled to zero is shown where its first replica would start.
    may_be_at_zero = {role for role in desired.roles if role.can_scale_to_zero}
    awake = desired._replace(unverified={*desired.unverified, *may_be_at_zero})
    remaining_specs = specs._replace(desired_states=[awake], last_good=None)
    rest = cluster.schedule(Planner(remaining_specs, settings, after, cluster.now))
    return Prediction(Forecast.of(change, _effect(first_step)), first_replicas, rest)


def _stays(replica: ObservedReplica, plan: Plan) -> bool:
    """Return whether an existing replica would still be there at the end of the rollout."""
    return (
        replica.live
        and replica.placed
        and plan.desired.matches(replica)
        and replica not in plan.actions.delete
        and not plan.node_health.must_move(replica)
    )


def _effect(first_step: Plan) -> Effect:
    """Return how the rollout would go, judged by its first step."""
    desired = first_step.desired
    actions = first_step.actions
    existing = first_step.observed.replicas
    if all(desired.matches(replica) for replica in existing if replica.live):
        return "None"
    if actions.inconclusive:
        return "Unknown"
    if actions.blocked:
        return "Wait"
    if actions.causes_downtime:
        return "Downtime"
    live = [replica for replica in (*existing, *actions.planned_replicas) if replica.live]
    lacks_replicas = False
    for role in desired.roles:
        current = sum(desired.is_current(replica, role) for replica in live)
        wanted = desired.replica_count(role)
        if wanted and not current:
            return "NoRoom"
        lacks_replicas |= current < wanted
    replaces_in_place = any(batch.replaces for batch in actions.batches)
    return "InTurn" if replaces_in_place or lacks_replicas else "Surge"
