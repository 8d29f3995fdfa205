"""The status of a pipeline and of its stages. The same state always gives the same status."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.errors import Problem
from omnistage_api.status import Condition, ConditionType, PipelineStatus, PodStatus, Reason, StageStatus
from omnistage_operator import diagnosis, names, observed, refusals, runtimes
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import Observed
from omnistage_operator.roles import Role
from omnistage_operator.rollout import Goal
from omnistage_operator.troubles import Trouble

_MAX_SENTENCES = 6


class Finding(NamedTuple):
    """A condition, before it is dated."""

    holds: bool
    reason: Reason
    message: str


class Report(NamedTuple):
    findings: dict[ConditionType, Finding]
    fields: Json
    """Fields of the status to set. The others keep their values."""


def of_valid(
    goal: Goal, seen: Observed, placed: bool, found: Sequence[Trouble], past: Sequence[Trouble], now: datetime
) -> Report:
    """`found` has the troubles that planning and creating met, and `placed` says whether they were fatal.

    What ails the pods now comes before the `past` failures of their forerunners.
    """
    revision, stages = goal
    # A pod that ran out of time may have been waiting for one with a real fault.
    of_pods = sorted(
        diagnosis.of(seen, {revision.id, seen.served}), key=lambda each: each.reason == Reason.STARTUP_TIMEOUT
    )
    troubles = list(dict.fromkeys([*found, *of_pods, *past, *_scaled_to_zero(stages)]))
    wanted = sum(map(goal.wanted, stages))
    up = sum(each.ready and goal.is_current(each, role) for each in seen.replicas for role in stages)
    present = sum(any(pod.live or pod.is_draining(now) for pod in each.pods) for each in seen.replicas)
    whole = seen.is_whole(revision.id)
    if whole and up == wanted == present and len(seen.of_kind("Deployment")) == 1:
        progress = Finding(False, Reason.COMPLETE, "Every pod runs the current spec.")
    elif not placed:
        progress = _listing(found[0].reason == Reason.PROVISIONING, found)
    else:
        reason = Reason.ROLLING_OUT if seen.served else Reason.STARTING
        what = "cells" if runtimes.of(revision.pipeline.spec).in_cells else "stage replicas"
        progress = Finding(True, reason, f"{up} of {wanted} {what} are ready with the current spec.")
    findings: dict[ConditionType, Finding] = {
        "Accepted": Finding(True, Reason.VALID, "The spec is valid."),
        "Placed": Finding(True, Reason.PLACED, "Every stage has a node.")
        if placed
        else _listing(False, found),
        "Ready": _readiness(whole or seen.is_whole(seen.served), troubles),
        "Progressing": progress,
        "Degraded": _degradation(troubles),
    }
    served = revision.id if whole else seen.served
    parts = sum(goal.wanted(role) * len(role.units) for role in stages)
    return Report(findings, {"url": gateway.url(revision), "revision": served} | _pods(seen, parts))


def of_invalid(problems: Sequence[Problem], seen: Observed) -> Report:
    invalid = [Trouble(Reason.INVALID_SPEC, f"{problem}.") for problem in problems]
    troubles = [*invalid, *diagnosis.of(seen, {seen.served})]
    stopped = Finding(False, Reason.INVALID_SPEC, "No pod is started or stopped until the spec is valid.")
    findings: dict[ConditionType, Finding] = {
        "Accepted": _listing(False, invalid),
        "Placed": stopped,
        "Ready": _readiness(seen.is_whole(seen.served), troubles),
        "Progressing": stopped,
        "Degraded": _degradation(troubles),
    }
    sizes = {each.owner: len(each.parts) for each in seen.replicas if each.live}
    stages = seen.of_kind("OmniStage")
    parts = sum(each["spec"]["replicas"] * sizes.get(observed.name_of(each), 1) for each in stages)
    return Report(findings, _pods(seen, parts))


def updated(before: PipelineStatus, report: Report, generation: int, now: datetime) -> PipelineStatus:
    since = {(old.type, old.status == "True"): old.last_transition_time for old in before.conditions}
    conditions = [
        Condition(
            type=type_,
            status="True" if holds else "False",
            reason=reason,
            message=message,
            observed_generation=generation,
            last_transition_time=since.get((type_, holds), refusals.timestamp(now)),
        )
        for type_, (holds, reason, message) in report.findings.items()
    ]
    return before.model_copy(
        update=report.fields | {"observed_generation": generation, "conditions": conditions}
    )


def of_stage(stage: Json, seen: Observed) -> StageStatus:
    name = observed.name_of(stage)
    own = [each for each in seen.replicas if each.live and each.owner == name]
    ready = sum(each.ready for each in own)
    return StageStatus(replicas=len(own), ready_replicas=ready, selector=names.selector({names.STAGE: name}))


def _scaled_to_zero(stages: Mapping[Role, Json]) -> list[Trouble]:
    return [
        Trouble(
            Reason.SCALED_TO_ZERO,
            f"The OmniStage {observed.name_of(stage)} has 0 replicas. "
            "Until it is scaled up, no revision can turn ready.",
        )
        for stage in stages.values()
        if not stage["spec"]["replicas"]
    ]


def _readiness(serving: bool, troubles: Sequence[Trouble]) -> Finding:
    if serving:
        return Finding(True, Reason.SERVING, "The gateway and every stage are ready.")
    if troubles:
        return Finding(False, troubles[0].reason, troubles[0].message)
    return Finding(
        False, Reason.STARTING, "Pods are starting; their logs show how far the models have loaded."
    )


def _degradation(troubles: Sequence[Trouble]) -> Finding:
    return _listing(True, troubles) if troubles else Finding(False, Reason.HEALTHY, "Nothing is wrong.")


def _listing(holds: bool, troubles: Sequence[Trouble]) -> Finding:
    """One trouble of each kind comes first, so that many of one kind cannot hide another."""
    firsts = {trouble.reason: trouble for trouble in reversed(troubles)}.values()
    messages = [trouble.message for trouble in sorted(troubles, key=lambda trouble: trouble not in firsts)]
    more = len(messages) - _MAX_SENTENCES
    text = "\n".join(messages[:_MAX_SENTENCES]) + (f"\nAnd {more} more." if more > 0 else "")
    return Finding(holds, troubles[0].reason, text)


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
