"""The status of a pipeline and of its stages, as it is written."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Condition, PipelineStatus, PodStatus, Reason, StageStatus
from omnistage_operator import names, observed
from omnistage_operator.changes import courses
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.planning import Plan
from omnistage_operator.health import refusals
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import Observed
from omnistage_operator.reporting import conditions, remarks
from omnistage_operator.reporting.conditions import Findings, Outcome


class Report(NamedTuple):
    """What one reconcile has to say in the status."""

    findings: Findings
    fields: Json
    """Fields of the status to set. The others keep their values."""


def of(plan: Plan, outcome: Outcome) -> Report:
    goal, seen = plan.goal, plan.planner.seen
    parts = sum(goal.wanted(role) * len(role.units) for role in goal.stages)
    fields = {
        "url": gateway.url(goal.revision),
        "revision": goal.revision.id if outcome.landed else seen.served,
        "warnings": remarks.warnings(plan),
        "wiring": remarks.changes(plan),
    }
    pods = _pods(seen, 0 if plan.planner.course.suspended else parts)
    return Report(conditions.of(plan, outcome), fields | pods)


def of_adrift(course: Course, seen: Observed) -> Report:
    sizes = {each.owner: len(each.parts) for each in seen.replicas if each.live}
    stages = seen.of_kind("OmniStage")
    parts = sum(each["spec"]["replicas"] * sizes.get(observed.name_of(each), 1) for each in stages)
    return Report(conditions.of_adrift(course, seen), _pods(seen, parts))


def updated(before: PipelineStatus, report: Report, body: Json, now: datetime) -> PipelineStatus:
    generation = body["metadata"]["generation"]
    since = {(old.type, old.status == "True"): old.last_transition_time for old in before.conditions}
    dated = [
        Condition(
            type=type_,
            status="True" if holds else "False",
            reason=reason,
            message=message,
            observed_generation=generation,
            last_transition_time=since.get((type_, holds), refusals.timestamp(now)),
        )
        for type_, (holds, reason, message) in _continuing_rollout(before, report.findings).items()
    ]
    described = {"observed_generation": generation, "observed_restart": courses.restart(body)}
    return before.model_copy(update=report.fields | described | {"conditions": dated})


def _continuing_rollout(before: PipelineStatus, findings: Findings) -> Findings:
    """Once the old pods have gone, only the earlier status shows that those starting belong to a rollout."""
    if not any(condition.reason == Reason.ROLLING_OUT for condition in before.conditions):
        return findings
    continued = dict(findings)
    for type_, finding in findings.items():
        if type_ != "Ready" and finding.reason in (Reason.STARTING, Reason.TERMINATING):
            continued[type_] = finding._replace(reason=Reason.ROLLING_OUT)
    return continued


def of_stage(stage: Json, seen: Observed) -> StageStatus:
    name = observed.name_of(stage)
    own = [each for each in seen.replicas if each.live and each.owner == name]
    ready = sum(each.ready for each in own)
    return StageStatus(replicas=len(own), ready_replicas=ready, selector=names.selector({names.STAGE: name}))


def _pods(seen: Observed, wanted: int) -> Json:
    live = [part for each in seen.replicas if each.live and each.placed for part in each.parts]
    devices: Counter[str] = Counter()
    for part in live:
        devices[part.platform] += part.devices
    held = ", ".join(f"{count} {platform}" for platform, count in sorted(devices.items()) if count)
    return {
        "ready_pods": f"{sum(each.ready for each in live)}/{wanted}",
        "accelerators": held or "none",
        "pods": [PodStatus.model_validate(pod, from_attributes=True) for each in live for pod in each.pods],
    }
