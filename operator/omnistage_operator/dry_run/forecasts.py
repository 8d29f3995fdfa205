"""Says beforehand how a change would reach a running pipeline, and where its new pods would go."""

import dataclasses
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import kube, names
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired import states
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import effective_specs, last_known_good, vendors
from omnistage_operator.rollout.actions import NewReplica
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.settings import Settings

Change = Literal["This", "NewRevision"]
Effect = Literal["None", "Surge", "InTurn", "Wait", "Downtime", "NoRoom", "Unknown"]

KINDS = ("Pod", "OmniStage", "Deployment", "ConfigMap")
"""The children that a forecast reads."""

_SUBJECTS: dict[Change, str] = {"This": "This change", "NewRevision": "A new revision"}
_EFFECTS: dict[Effect, str] = {
    "None": "replaces no stage pod.",
    "Surge": "has room beside the old pods, which serve until the new ones are ready.",
    "InTurn": "has no spare room, and goes replica by replica, while the rest serve.",
    "Wait": "would wait: there is no room for it without stopping serving. Free a device, or set "
    "spec.rollout.whenNoRoom: Replace to accept the downtime.",
    "Downtime": "would stop serving until its pods have loaded, as spec.rollout.whenNoRoom: Replace allows.",
    "NoRoom": "would not fit even in the room of the old pods, which would go on serving.",
    "Unknown": "cannot be forecast, because placement reached its step limit.",
}
# For a pipeline that has no pods yet.
_LATER_SURGE = "Once it runs, a new revision would have room to start beside it."
_READY = {"conditions": [{"type": "Ready", "status": "True"}]}


class Forecast(NamedTuple):
    """How a change would be rolled out."""

    change: Change
    """`This` is the manifest's, against what runs. Where that cannot be told, it is any new revision."""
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
    """The plan for the rest, once only those replicas and the ones that stay are left."""


def for_running_pipeline(
    pipeline: OmniPipeline, settings: Settings, inventory: Inventory, objects: Sequence[Json]
) -> Prediction | None:
    """Return None if the cluster's `objects` show neither a pod of the pipeline nor that it has served."""
    name, namespace = pipeline.metadata.name, pipeline.metadata.namespace
    near = [body for body in objects if body["metadata"].get("namespace", "default") == namespace]
    observed = ObservedState([body for body in near if kube.label(body, names.PIPELINE) == names.child(name)])
    applied = ObservedState(near).find("OmniPipeline", name)
    served = (applied or {}).get("status", {}).get("revision")
    if applied and served and observed.of_kind("ConfigMap", served):
        observed = dataclasses.replace(observed, served_revision=served)
        return _predict(
            "This", _course_of_edit(pipeline, applied, settings, observed), settings, inventory, observed
        )
    live = [replica for replica in observed.replicas if replica.live]
    if not live:
        return None
    oldest = min(live, key=lambda replica: (not replica.ready, replica.age))
    observed = dataclasses.replace(observed, served_revision=oldest.revision)
    return _predict(
        "NewRevision", _course_of_new_revision(pipeline, settings, observed), settings, inventory, observed
    )


def for_new_pipeline(plan: Plan, inventory: Inventory) -> Forecast:
    """For a later change, once the plan's pods are ready in `room`."""
    revision, settings = plan.desired.revision, plan.planner.settings
    observed = ObservedState(_ready(plan.actions.new_replicas), revision.id)
    specs = _course_of_new_revision(revision.pipeline, settings, observed)
    effect = _effect(Planner(specs, settings, observed, datetime.now(UTC)).plan(inventory))
    forecast = Forecast.of("NewRevision", effect)
    return forecast._replace(message=_LATER_SURGE) if effect == "Surge" else forecast


def _course_of_edit(
    pipeline: OmniPipeline, applied: Json, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    annotations = applied["metadata"].get("annotations", {}) | pipeline.metadata.annotations
    metadata = applied["metadata"] | {"annotations": annotations}
    body: Json = pipeline.model_dump(mode="json", exclude_unset=True) | {"metadata": metadata, "status": {}}
    try:
        last = last_known_good.read(applied, observed)
    except last_known_good.UnreadableError:
        last = None
    return effective_specs.select_specs(body, last, settings, observed)._replace(suspended=False)


def _course_of_new_revision(
    pipeline: OmniPipeline, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    wanted = states.for_pipeline(pipeline, settings, observed)
    if any(desired.revision.id == observed.served_revision for desired in wanted):
        restart = {"annotations": {names.RESTART: uuid.uuid4().hex}}
        again = pipeline.model_copy(update={"metadata": pipeline.metadata.model_copy(update=restart)})
        wanted = states.for_pipeline(again, settings, observed)
    in_use = vendors.in_use(observed, observed.served_revision, {})
    return EffectiveSpecs(
        vendors.states_on_same_vendors(wanted, in_use, observed),
        is_rolling_out=True,
        allows_downtime=pipeline.spec.rollout.when_no_room == "Replace",
        vendors=in_use,
    )


def _predict(
    change: Change, specs: EffectiveSpecs, settings: Settings, inventory: Inventory, observed: ObservedState
) -> Prediction:
    now = datetime.now(UTC)
    first = Planner(specs, settings, observed, now).plan(inventory)
    desired, actions = first.desired, first.actions
    new_replicas = [
        new_replica
        for new_replica in actions.new_replicas
        if new_replica.candidates and desired.matches(new_replica.replica)
    ]
    staying = [
        replica
        for replica in observed.replicas
        if replica.live and replica.placed and desired.matches(replica)
        if replica not in actions.delete and not first.node_health.must_move(replica)
    ]
    children = [body for body in observed.children if body["kind"] not in ("Pod", "ResourceClaim")]
    for replica in staying:
        children += [*(pod.body for pod in replica.pods), *replica.claims]
    after = ObservedState([*children, *_ready(new_replicas)], observed.served_revision)
    # A role that is asleep is shown where it would wake.
    woken = desired._replace(
        unverified={*desired.unverified, *(role for role in desired.roles if role.can_scale_to_zero)}
    )
    rest = Planner(specs._replace(desired_states=[woken], last_good=None), settings, after, now).plan(
        inventory
    )
    return Prediction(Forecast.of(change, _effect(first)), new_replicas, rest)


def _ready(new_replicas: Sequence[NewReplica]) -> list[Json]:
    return [body | {"status": _READY} for new_replica in new_replicas for body in new_replica.objects]


def _effect(plan: Plan) -> Effect:
    desired, actions, observed = plan.desired, plan.actions, plan.planner.observed
    if all(desired.matches(each) for each in observed.replicas if each.live):
        return "None"
    if actions.inconclusive:
        return "Unknown"
    if actions.blocked or actions.causes_downtime:
        return "Wait" if actions.blocked else "Downtime"
    after = [each for each in (*observed.replicas, *actions.planned_replicas) if each.live]
    counts = [
        (sum(desired.is_current(each, role) for each in after), desired.replica_count(role))
        for role in desired.roles
    ]
    if any(wanted and not count for count, wanted in counts):
        return "NoRoom"
    in_turn = any(batch.replaces for batch in actions.batches) or any(
        count < wanted for count, wanted in counts
    )
    return "InTurn" if in_turn else "Surge"
