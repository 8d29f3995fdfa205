"""The status of a pipeline and of its stages, as it is written."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Condition, PipelineStatus, PodStatus, Reason, StageStatus
from omnistage_operator import kube, names
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import effective_specs
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan
from omnistage_operator.status import conditions, messages
from omnistage_operator.status.conditions import ConditionStates, ReconcileOutcome


class StatusReport(NamedTuple):
    """What one reconcile has to say in the status."""

    states: ConditionStates
    fields: Json
    """Fields of the status to set. The others keep their values."""


def for_plan(plan: Plan, outcome: ReconcileOutcome) -> StatusReport:
    desired, observed = plan.desired, plan.planner.observed
    parts = sum(desired.replica_count(role) * len(role.units) for role in desired.roles)
    fields = {
        "url": gateway.url(desired.revision),
        "revision": desired.revision.id if outcome.complete else observed.served_revision,
        "warnings": messages.warnings(plan),
        "wiring": messages.wiring_changes(plan),
    }
    pods = _pods(observed, 0 if plan.planner.specs.suspended else parts)
    return StatusReport(conditions.for_plan(plan, outcome), fields | pods)


def for_invalid_spec(specs: EffectiveSpecs, observed: ObservedState) -> StatusReport:
    sizes = {each.owner: len(each.parts) for each in observed.replicas if each.live}
    stages = observed.of_kind("OmniStage")
    parts = sum(each["spec"]["replicas"] * sizes.get(kube.name_of(each), 1) for each in stages)
    return StatusReport(conditions.for_invalid_spec(specs, observed), _pods(observed, parts))


def updated_status(before: PipelineStatus, report: StatusReport, body: Json, now: datetime) -> PipelineStatus:
    generation = body["metadata"]["generation"]
    since = {(old.type, old.status == "True"): old.last_transition_time for old in before.conditions}
    dated = [
        Condition(
            type=type_,
            status="True" if is_true else "False",
            reason=reason,
            message=message,
            observed_generation=generation,
            last_transition_time=since.get((type_, is_true), kube.timestamp(now)),
        )
        for type_, (is_true, reason, message) in _continuing_rollout(before, report.states).items()
    ]
    described = {
        "observed_generation": generation,
        "observed_restart": effective_specs.restart_annotation(body),
    }
    return before.model_copy(update=report.fields | described | {"conditions": dated})


def _continuing_rollout(before: PipelineStatus, states: ConditionStates) -> ConditionStates:
    """Once the old pods have gone, only the earlier status shows that those starting belong to a rollout."""
    if not any(condition.reason == Reason.ROLLING_OUT for condition in before.conditions):
        return states
    continued = dict(states)
    for type_, finding in states.items():
        if type_ != "Ready" and finding.reason in (Reason.STARTING, Reason.TERMINATING):
            continued[type_] = finding._replace(reason=Reason.ROLLING_OUT)
    return continued


def stage_status(stage: Json, observed: ObservedState) -> StageStatus:
    name = kube.name_of(stage)
    own = [each for each in observed.replicas if each.live and each.owner == name]
    ready = sum(each.ready for each in own)
    return StageStatus(replicas=len(own), ready_replicas=ready, selector=names.selector({names.STAGE: name}))


def _pods(observed: ObservedState, wanted: int) -> Json:
    live = [part for each in observed.replicas if each.live and each.placed for part in each.parts]
    devices: Counter[str] = Counter()
    for part in live:
        devices[part.platform] += part.devices
    held = ", ".join(f"{count} {platform}" for platform, count in sorted(devices.items()) if count)
    return {
        "ready_pods": f"{sum(each.ready for each in live)}/{wanted}",
        "accelerators": held or "none",
        "pods": [PodStatus.model_validate(pod, from_attributes=True) for each in live for pod in each.pods],
    }
