"""Builds the whole status of a pipeline, and of each of its OmniStages."""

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
    """The changes that one reconcile makes to a pipeline's status."""

    states: ConditionStates
    fields: Json
    """The other fields of the status to set. The rest keep their values."""


def for_plan(plan: Plan, outcome: ReconcileOutcome) -> StatusReport:
    """Return the report after a plan has been carried out."""
    desired = plan.desired
    wanted_parts = 0
    if not plan.specs.suspended:
        wanted_parts = sum(desired.replica_count(role) * len(role.units) for role in desired.roles)
    fields = {
        "url": gateway.url(desired.revision),
        "revision": desired.revision.id if outcome.complete else plan.observed.served_revision,
        "warnings": messages.warnings(plan),
        "wiring": messages.wiring_changes(plan),
    }
    return StatusReport(conditions.for_plan(plan, outcome), fields | _pod_fields(plan.observed, wanted_parts))


def for_invalid_spec(specs: EffectiveSpecs, observed: ObservedState) -> StatusReport:
    """Return the report if the written spec is invalid, and there is no last known good spec."""
    parts_per_replica = {replica.owner: len(replica.parts) for replica in observed.replicas if replica.live}
    wanted_parts = sum(
        omni_stage["spec"]["replicas"] * parts_per_replica.get(kube.name_of(omni_stage), 1)
        for omni_stage in observed.of_kind("OmniStage")
    )
    return StatusReport(
        conditions.for_invalid_spec(specs, observed), _pod_fields(observed, wanted_parts) | {"queue": None}
    )


def updated_status(before: PipelineStatus, report: StatusReport, body: Json, now: datetime) -> PipelineStatus:
    """Return the status with the report applied. A condition's time changes only if its truth value does."""
    generation = body["metadata"]["generation"]
    since = {(old.type, old.status == "True"): old.last_transition_time for old in before.conditions}
    new_conditions = [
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
    changes = report.fields | {
        "observed_generation": generation,
        "observed_restart": effective_specs.restart_annotation(body),
        "conditions": new_conditions,
    }
    return before.model_copy(update=changes)


def stage_status(stage: Json, observed: ObservedState) -> StageStatus:
    """Return the status of an OmniStage."""
    name = kube.name_of(stage)
    own = [replica for replica in observed.replicas if replica.live and replica.owner == name]
    ready = sum(replica.ready for replica in own)
    return StageStatus(replicas=len(own), ready_replicas=ready, selector=names.selector({names.STAGE: name}))


def _continuing_rollout(before: PipelineStatus, states: ConditionStates) -> ConditionStates:
    """Keep the reason `RollingOut` until the pods have settled.

    Once the old pods have gone, only the earlier status shows that the starting pods belong to a rollout.
    """
    if not any(condition.reason == Reason.ROLLING_OUT for condition in before.conditions):
        return states
    continued = dict(states)
    for type_, state in states.items():
        if type_ != "Ready" and state.reason in (Reason.STARTING, Reason.TERMINATING):
            continued[type_] = state._replace(reason=Reason.ROLLING_OUT)
    return continued


def _pod_fields(observed: ObservedState, wanted_parts: int) -> Json:
    """Return the fields that count and list the pods. Pods that share a ResourceClaim count as one."""
    parts = [
        part for replica in observed.replicas if replica.live and replica.placed for part in replica.parts
    ]
    devices: Counter[str] = Counter()
    for part in parts:
        devices[part.platform] += part.devices
    accelerators = ", ".join(f"{count} {platform}" for platform, count in sorted(devices.items()) if count)
    return {
        "ready_pods": f"{sum(part.ready for part in parts)}/{wanted_parts}",
        "accelerators": accelerators or "none",
        "pods": [PodStatus.model_validate(pod, from_attributes=True) for part in parts for pod in part.pods],
    }
