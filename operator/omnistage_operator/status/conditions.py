"""A pipeline's conditions. The same state always gives the same words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_api.v1alpha1.status import ConditionType, Reason
from omnistage_operator import kube
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.health import diagnosis
from omnistage_operator.issues import Issue, join_words, without_log_command
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import runtimes
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan
from omnistage_operator.status import rollout_state

_MAX_SENTENCES = 6
_STARTING = "Pods are starting; their logs show how far the models have loaded."


class ConditionState(NamedTuple):
    """A condition, before it is dated."""

    is_true: bool
    reason: Reason
    message: str


ConditionStates: TypeAlias = dict[ConditionType, ConditionState]


class ReconcileOutcome(NamedTuple):
    """What came of acting on a plan."""

    placed: bool
    complete: bool
    obstacles: Sequence[Issue]
    """What planning and creating met."""
    pod_issues: Sequence[Issue]
    """What is wrong with the pods, and then what was with their forerunners."""
    rolled_back: str | None


def for_plan(plan: Plan, outcome: ReconcileOutcome) -> ConditionStates:
    specs, observed = plan.planner.specs, plan.planner.observed
    if specs.suspended:
        return _suspended(specs, observed)
    issues = _distinct([*outcome.obstacles, *outcome.pod_issues, *_scaled_to_zero(plan.desired)])
    if outcome.rolled_back and specs.is_rolling_out:
        # The pods of the change are about to be deleted, and their logs with them.
        issues = [Issue(reason, without_log_command(message)) for reason, message in issues]
    undone = [Issue(Reason.ROLLED_BACK, outcome.rolled_back)] if outcome.rolled_back else []
    degraded = _degradation([*_invalid(specs), *undone, *issues])
    if degraded.is_true and specs.keys and not (outcome.complete and specs.is_rolling_out):
        degraded = degraded._replace(message=f"{specs.keys}\n{degraded.message}")
    placed = ConditionState(True, Reason.PLACED, "Every stage has a node.")
    ready = _unless_outage(_readiness(plan, issues), observed)
    return {
        "Accepted": _acceptance(specs),
        "Placed": placed if outcome.placed or not issues else _listing(False, outcome.obstacles or issues),
        "Ready": ready,
        "Progressing": _progress(plan, outcome),
        "Degraded": degraded,
        "UpToDate": _up_to_date(plan, outcome, ready, issues),
    }


def for_invalid_spec(specs: EffectiveSpecs, observed: ObservedState) -> ConditionStates:
    """For an invalid spec, with none before it to go by."""
    if specs.suspended:
        return _suspended(specs, observed)
    issues = [
        *_invalid(specs),
        *diagnosis.revision_issues(observed, {observed.served_revision}),
        *observed.gateway_health.issues,
    ]
    ready = _SERVING if observed.is_available(observed.served_revision) else ConditionState(False, *issues[0])
    stopped = ConditionState(
        False, Reason.INVALID_SPEC, "No pod is started or stopped until the spec is valid."
    )
    return {
        "Accepted": _acceptance(specs),
        "Placed": stopped,
        "Ready": _unless_outage(ready, observed),
        "Progressing": stopped,
        "Degraded": _degradation(issues),
        "UpToDate": _acceptance(specs),
    }


_SERVING = ConditionState(True, Reason.SERVING, "The gateway and every stage are ready.")


def _suspended(specs: EffectiveSpecs, observed: ObservedState) -> ConditionStates:
    idle = ConditionState(
        False, Reason.SUSPENDED, "The pipeline is suspended. Unset spec.suspend to start it again."
    )
    draining = ConditionState(True, Reason.SUSPENDED, "The gateway drains, and then the stages do.")
    return {
        "Accepted": _acceptance(specs),
        "Placed": idle,
        "Ready": idle,
        "Progressing": draining if observed.pods or observed.of_kind("Deployment") else idle,
        "Degraded": _degradation(_invalid(specs)),
        "UpToDate": _acceptance(specs) if specs.problems else idle,
    }


def _distinct(issues: Sequence[Issue]) -> list[Issue]:
    """A cell's recorded failure repeats the trouble of its pod, but for the command that shows the log."""
    distinct: dict[str, Issue] = {}
    for issue in issues:
        distinct.setdefault(without_log_command(issue.message), issue)
    return list(distinct.values())


def _invalid(specs: EffectiveSpecs) -> list[Issue]:
    return [Issue(Reason.INVALID_SPEC, problem.sentence()) for problem in specs.problems]


def _acceptance(specs: EffectiveSpecs) -> ConditionState:
    valid = ConditionState(True, Reason.VALID, "The spec is valid.")
    return _listing(False, _invalid(specs)) if specs.problems else valid


def _unless_outage(ready: ConditionState, observed: ObservedState) -> ConditionState:
    """Pods can be ready while no gateway reaches them."""
    outage = observed.gateway_health.outage
    return ConditionState(False, *outage) if ready.is_true and outage else ready


def _readiness(plan: Plan, issues: Sequence[Issue]) -> ConditionState:
    observed = plan.planner.observed
    if any(observed.is_available(pod.revision) for pod in observed.gateway_pods):
        return _SERVING
    desired = (
        plan.last_good
        if plan.last_good and plan.desired.revision.id != observed.served_revision
        else plan.desired
    )
    dormant = desired.sleeping_roles(observed)
    waking = [role for role in dormant if desired.omni_stages[role]["spec"]["replicas"]]
    if (
        observed.has_ready_gateway(observed.served_revision)
        and observed.stages_ready(observed.served_revision, desired.sleeping_stage_ids(observed))
        and not (waking and issues)
    ):
        names = [role.name for role in waking or dormant]
        verb, pronoun = ("is", "it") if len(names) == 1 else ("are", "them")
        state = "waking" if waking else f"asleep, and the next request wakes {pronoun}"
        return ConditionState(
            True, Reason.ASLEEP, f"The gateway is ready. {join_words(names)} {verb} {state}."
        )
    return ConditionState(False, *issues[0]) if issues else ConditionState(False, Reason.STARTING, _STARTING)


def _progress(plan: Plan, outcome: ReconcileOutcome) -> ConditionState:
    desired, observed, now = plan.desired, plan.planner.observed, plan.planner.now
    if plan.planner.specs.problems:
        return ConditionState(
            False, Reason.INVALID_SPEC, "The last good spec stays in force until this one is valid."
        )
    wanted = sum(map(desired.replica_count, desired.roles))
    up = sum(each.ready and desired.matches(each) for each in observed.replicas)
    present = sum(any(pod.live or pod.is_draining(now) for pod in each.pods) for each in observed.replicas)
    whole = outcome.complete and observed.stages_ready(
        desired.revision.id, desired.sleeping_stage_ids(observed)
    )
    complete = whole and up == wanted == present and len(observed.of_kind("Deployment")) == 1
    if outcome.rolled_back:
        return ConditionState(not complete, Reason.ROLLED_BACK, outcome.rolled_back)
    if complete and not plan.actions.batches:
        return ConditionState(False, Reason.COMPLETE, "Every pod runs the current spec.")
    if outcome.obstacles and (not outcome.placed or plan.actions.blocked):
        first = outcome.obstacles[0].reason
        awaits_nodes = first == Reason.PROVISIONING or (
            first == Reason.PREEMPTED and plan.actions.has_unpinned_pods
        )
        return _listing(awaits_nodes, outcome.obstacles)
    what = "cells" if runtimes.for_pipeline(desired.revision.resolved).in_cells else "stage replicas"
    reason = rollout_state.reason(plan, has_failures=bool(outcome.pod_issues))
    return ConditionState(True, reason, f"{up} of {wanted} {what} are ready with the current spec.")


def _up_to_date(
    plan: Plan, outcome: ReconcileOutcome, ready: ConditionState, issues: Sequence[Issue]
) -> ConditionState:
    """True only if the spec as last written serves, whereas an earlier spec may keep `Ready` true."""
    specs = plan.planner.specs
    if specs.problems:
        return _acceptance(specs)
    if outcome.rolled_back:
        return ConditionState(False, Reason.ROLLED_BACK, outcome.rolled_back)
    shortfall = rollout_state.shortfall(plan)
    if outcome.complete and ready.is_true and not shortfall:
        return ConditionState(True, Reason.COMPLETE, "The spec as last written serves.")
    if issues:
        return _listing(False, issues)
    if not (ready.is_true or shortfall):
        return ready
    reason = rollout_state.reason(plan, has_failures=False)
    return ConditionState(False, reason, shortfall or "Some pods do not run the current spec yet.")


def _scaled_to_zero(desired: DesiredState) -> Iterator[Issue]:
    for role, stage in desired.omni_stages.items():
        if not stage["spec"]["replicas"] and not role.can_scale_to_zero:
            said = f"The OmniStage {kube.name_of(stage)} has 0 replicas."
            yield Issue(Reason.SCALED_TO_ZERO, f"{said} Until it is scaled up, no revision can turn ready.")


def _degradation(issues: Sequence[Issue]) -> ConditionState:
    return _listing(True, issues) if issues else ConditionState(False, Reason.HEALTHY, "Nothing is wrong.")


def _listing(is_true: bool, issues: Sequence[Issue]) -> ConditionState:
    """One trouble of each kind comes first, so that many of one kind cannot hide another."""
    firsts = {issue.reason: issue for issue in reversed(issues)}.values()
    messages = [issue.message for issue in sorted(issues, key=lambda issue: issue not in firsts)]
    more = len(messages) - _MAX_SENTENCES
    text = "\n".join(messages[:_MAX_SENTENCES]) + (f"\nAnd {more} more." if more > 0 else "")
    return ConditionState(is_true, issues[0].reason, text)
