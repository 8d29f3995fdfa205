"""Says beforehand how a change would reach a running pipeline, and where its new pods would go."""

import dataclasses
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import names, observed
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.changes import checkpoints, courses, vendors
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.planning import Plan, Planner
from omnistage_operator.changes.steps import Launch
from omnistage_operator.observed import Observed
from omnistage_operator.settings import Settings
from omnistage_operator.wanted import goals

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
    def hurts(self) -> bool:
        return self.effect in ("Wait", "Downtime", "NoRoom", "Unknown")


class Prediction(NamedTuple):
    """The forecast for a running pipeline, and the replicas that it would end up with."""

    forecast: Forecast
    first_launches: list[Launch]
    """The replicas that the first step would create."""
    plan: Plan
    """The plan for the rest, once only those replicas and the ones that stay are left."""


def of_running(
    pipeline: OmniPipeline, settings: Settings, room: Inventory, objects: Sequence[Json]
) -> Prediction | None:
    """Return None if the cluster's `objects` show neither a pod of the pipeline nor that it has served."""
    name, namespace = pipeline.metadata.name, pipeline.metadata.namespace
    near = [body for body in objects if body["metadata"].get("namespace", "default") == namespace]
    seen = Observed([body for body in near if observed.label(body, names.PIPELINE) == names.child(name)])
    applied = Observed(near).find("OmniPipeline", name)
    served = (applied or {}).get("status", {}).get("revision")
    if applied and served and seen.of_kind("ConfigMap", served):
        seen = dataclasses.replace(seen, served=served)
        return _predict("This", _course_of_edit(pipeline, applied, settings, seen), settings, room, seen)
    live = [replica for replica in seen.replicas if replica.live]
    if not live:
        return None
    oldest = min(live, key=lambda replica: (not replica.ready, replica.age))
    seen = dataclasses.replace(seen, served=oldest.revision)
    return _predict("NewRevision", _course_of_new_revision(pipeline, settings, seen), settings, room, seen)


def of_new(plan: Plan, room: Inventory) -> Forecast:
    """For a later change, once the plan's pods are ready in `room`."""
    revision, settings = plan.goal.revision, plan.planner.settings
    seen = Observed(_ready(plan.step.launches), revision.id)
    course = _course_of_new_revision(revision.pipeline, settings, seen)
    effect = _effect(Planner(course, settings, seen, datetime.now(UTC)).plan(room))
    forecast = Forecast.of("NewRevision", effect)
    return forecast._replace(message=_LATER_SURGE) if effect == "Surge" else forecast


def _course_of_edit(pipeline: OmniPipeline, applied: Json, settings: Settings, seen: Observed) -> Course:
    annotations = applied["metadata"].get("annotations", {}) | pipeline.metadata.annotations
    metadata = applied["metadata"] | {"annotations": annotations}
    body: Json = pipeline.model_dump(mode="json", exclude_unset=True) | {"metadata": metadata, "status": {}}
    try:
        last = checkpoints.read(applied, seen)
    except checkpoints.UnreadableError:
        last = None
    return courses.chart(body, last, settings, seen)._replace(suspended=False)


def _course_of_new_revision(pipeline: OmniPipeline, settings: Settings, seen: Observed) -> Course:
    wanted = goals.of(pipeline, settings, seen)
    if any(goal.revision.id == seen.served for goal in wanted):
        restart = {"annotations": {names.RESTART: uuid.uuid4().hex}}
        again = pipeline.model_copy(update={"metadata": pipeline.metadata.model_copy(update=restart)})
        wanted = goals.of(again, settings, seen)
    in_use = vendors.in_use(seen, seen.served, {})
    return Course(
        vendors.goals_that_stay(wanted, in_use, seen),
        on_trial=True,
        may_stop=pipeline.spec.rollout.when_no_room == "Replace",
        vendors=in_use,
    )


def _predict(
    change: Change, course: Course, settings: Settings, room: Inventory, seen: Observed
) -> Prediction:
    now = datetime.now(UTC)
    first = Planner(course, settings, seen, now).plan(room)
    goal, step = first.goal, first.step
    launches = [launch for launch in step.launches if launch.spots and goal.wants(launch.replica)]
    staying = [
        replica
        for replica in seen.replicas
        if replica.live and replica.placed and goal.wants(replica)
        if replica not in step.delete and not first.hazards.must_move(replica)
    ]
    children = [body for body in seen.children if body["kind"] not in ("Pod", "ResourceClaim")]
    for replica in staying:
        children += [*(pod.body for pod in replica.pods), *replica.claims]
    after = Observed([*children, *_ready(launches)], seen.served)
    # A role that is asleep is shown where it would wake.
    woken = goal._replace(untried={*goal.untried, *(role for role in goal.stages if role.may_sleep)})
    rest = Planner(course._replace(goals=[woken], fallback=None), settings, after, now).plan(room)
    return Prediction(Forecast.of(change, _effect(first)), launches, rest)


def _ready(launches: Sequence[Launch]) -> list[Json]:
    return [body | {"status": _READY} for launch in launches for body in launch.objects]


def _effect(plan: Plan) -> Effect:
    goal, step, seen = plan.goal, plan.step, plan.planner.seen
    if all(goal.wants(each) for each in seen.replicas if each.live):
        return "None"
    if step.inconclusive:
        return "Unknown"
    if step.blocked or step.stops:
        return "Wait" if step.blocked else "Downtime"
    after = [each for each in (*seen.replicas, *step.replicas) if each.live]
    counts = [(sum(goal.is_current(each, role) for each in after), goal.wanted(role)) for role in goal.stages]
    if any(wanted and not count for count, wanted in counts):
        return "NoRoom"
    in_turn = any(batch.replaces for batch in step.batches) or any(count < wanted for count, wanted in counts)
    return "InTurn" if in_turn else "Surge"
