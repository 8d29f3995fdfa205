"""Derives a pipeline's six conditions. The same state always gives the same reasons and messages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_api.v1alpha1.status import ConditionType, Reason
from omnistage_operator import kube
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.health import diagnosis
from omnistage_operator.issues import Issue, join_words, without_log_command
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan
from omnistage_operator.status import rollout_state

_MAX_ISSUES_IN_MESSAGE = 6


class ConditionState(NamedTuple):
    """A condition without its type, generation and transition time."""

    is_true: bool
    reason: Reason
    message: str


ConditionStates: TypeAlias = dict[ConditionType, ConditionState]

_SERVING = ConditionState(True, Reason.SERVING, "The gateway and every stage are ready.")
_STARTING = ConditionState(
    False, Reason.STARTING, "Pods are starting. Their logs show how far the models have loaded."
)


class ReconcileOutcome(NamedTuple):
    """The result of carrying out a plan."""

    placed: bool
    """Whether every role has a replica with nodes."""
    complete: bool
    """Whether the rollout is complete."""
    obstacles: Sequence[Issue]
    """What kept objects from being placed or created."""
    pod_issues: Sequence[Issue]
    """What is wrong with the pods, and then what was wrong with the pods that they replaced."""
    rolled_back: str | None
    """Why the change was rolled back, if it was."""


def for_plan(plan: Plan, outcome: ReconcileOutcome) -> ConditionStates:
    """Return the conditions after a plan has been carried out."""
    specs = plan.specs
    if specs.suspended:
        return _suspended(specs, plan.observed)
    issues = _distinct([*outcome.obstacles, *outcome.pod_issues, *_scaled_to_zero(plan.desired)])
    if outcome.rolled_back and specs.is_rolling_out:
        # The pods of the change are about to be deleted, and their logs with them.
        issues = [Issue(reason, without_log_command(message)) for reason, message in issues]
    ready = _unless_outage(_ready(plan, issues), plan.observed)
    return {
        "Accepted": _accepted(specs),
        "Placed": _placed(outcome, issues),
        "Ready": ready,
        "Progressing": _progressing(plan, outcome),
        "Degraded": _degraded_after_plan(specs, outcome, issues),
        "UpToDate": _up_to_date(plan, outcome, ready, issues),
    }


def for_invalid_spec(specs: EffectiveSpecs, observed: ObservedState) -> ConditionStates:
    """Return the conditions if the written spec is invalid, and there is no last known good spec."""
    if specs.suspended:
        return _suspended(specs, observed)
    issues = [
        *_spec_issues(specs),
        *diagnosis.revision_issues(observed, {observed.served_revision}),
        *observed.gateway_health.issues,
    ]
    ready = _SERVING if observed.is_available(observed.served_revision) else ConditionState(False, *issues[0])
    stopped = ConditionState(
        False, Reason.INVALID_SPEC, "No pod is started or stopped until the spec is valid."
    )
    return {
        "Accepted": _accepted(specs),
        "Placed": stopped,
        "Ready": _unless_outage(ready, observed),
        "Progressing": stopped,
        "Degraded": _degraded(issues),
        "UpToDate": _accepted(specs),
    }


def _suspended(specs: EffectiveSpecs, observed: ObservedState) -> ConditionStates:
    idle = ConditionState(
        False, Reason.SUSPENDED, "The pipeline is suspended. Unset spec.suspend to start it again."
    )
    issues = _spec_issues(specs)
    if specs.suspension:
        idle = ConditionState(False, *specs.suspension)
        issues.append(specs.suspension)
    draining = ConditionState(True, idle.reason, "The gateway drains first, and then the stages.")
    return {
        "Accepted": _accepted(specs),
        "Placed": idle,
        "Ready": idle,
        "Progressing": draining if observed.pods or observed.of_kind("Deployment") else idle,
        "Degraded": _degraded(issues),
        "UpToDate": _accepted(specs) if specs.problems else idle,
    }


def _accepted(specs: EffectiveSpecs) -> ConditionState:
    if specs.problems:
        return _from_issues(False, _spec_issues(specs))
    return ConditionState(True, Reason.VALID, "The spec is valid.")


def _placed(outcome: ReconcileOutcome, issues: Sequence[Issue]) -> ConditionState:
    if outcome.placed or not issues:
        return ConditionState(True, Reason.PLACED, "Every stage has a node.")
    return _from_issues(False, outcome.obstacles or issues)


def _ready(plan: Plan, issues: Sequence[Issue]) -> ConditionState:
    observed = plan.observed
    if any(observed.is_available(pod.revision) for pod in observed.gateway_pods):
        return _SERVING
    asleep = _asleep(plan, has_issues=bool(issues))
    if asleep:
        return asleep
    return ConditionState(False, *issues[0]) if issues else _STARTING


def _asleep(plan: Plan, has_issues: bool) -> ConditionState | None:
    """Return `Ready` for a pipeline whose only missing stages were scaled to zero, and can be started."""
    observed = plan.observed
    served = plan.desired
    if plan.last_good and plan.desired.revision.id != observed.served_revision:
        served = plan.last_good
    if not observed.has_ready_gateway(observed.served_revision):
        return None
    if not observed.stages_ready(observed.served_revision, served.sleeping_stage_ids(observed)):
        return None
    sleeping = served.sleeping_roles(observed)
    waking = [role for role in sleeping if served.omni_stages[role]["spec"]["replicas"]]
    if waking and has_issues:
        return None
    names = [role.name for role in waking or sleeping]
    verb, pronoun = ("is", "it") if len(names) == 1 else ("are", "them")
    state = "waking" if waking else f"asleep, and the next request wakes {pronoun}"
    return ConditionState(True, Reason.ASLEEP, f"The gateway is ready. {join_words(names)} {verb} {state}.")


def _unless_outage(ready: ConditionState, observed: ObservedState) -> ConditionState:
    """Return `ready`, or the outage if the pods are ready but no gateway reaches them."""
    outage = observed.gateway_health.outage
    return ConditionState(False, *outage) if ready.is_true and outage else ready


def _progressing(plan: Plan, outcome: ReconcileOutcome) -> ConditionState:
    if plan.specs.problems:
        message = "The last known good spec stays in force until this one is valid."
        return ConditionState(False, Reason.INVALID_SPEC, message)

    desired = plan.desired
    observed = plan.observed
    wanted = sum(map(desired.replica_count, desired.roles))
    ready = sum(replica.ready and desired.matches(replica) for replica in observed.replicas)
    present = sum(replica.is_present(plan.now) for replica in observed.replicas)
    is_settled = (
        outcome.complete
        and desired.stages_ready(observed)
        and ready == wanted == present
        and len(observed.of_kind("Deployment")) == 1
    )
    if outcome.rolled_back:
        return ConditionState(not is_settled, Reason.ROLLED_BACK, outcome.rolled_back)
    if is_settled and not plan.actions.batches:
        return ConditionState(False, Reason.COMPLETE, "Every pod runs the current spec.")
    if outcome.obstacles and (not outcome.placed or plan.actions.blocked):
        return _from_issues(_capacity_is_coming(plan, outcome.obstacles[0]), outcome.obstacles)
    what = "cells" if desired.revision.resolved.runtime.runs_cells else "stage replicas"
    reason = rollout_state.reason(plan, has_failures=bool(outcome.pod_issues))
    lines = [f"{ready} of {wanted} {what} are ready with the current spec."]
    lines += (f"A replica is being moved {move.explanation()}" for move in rollout_state.current_moves(plan))
    return ConditionState(True, reason, "\n".join(dict.fromkeys(lines)))


def _capacity_is_coming(plan: Plan, first_obstacle: Issue) -> bool:
    if first_obstacle.reason == Reason.PREEMPTED:
        return plan.actions.has_unpinned_pods
    return first_obstacle.reason in (Reason.PROVISIONING, Reason.PREEMPTING, Reason.DEFRAGMENTING)


def _degraded(issues: Sequence[Issue]) -> ConditionState:
    return (
        _from_issues(True, issues) if issues else ConditionState(False, Reason.HEALTHY, "Nothing is wrong.")
    )


def _degraded_after_plan(
    specs: EffectiveSpecs, outcome: ReconcileOutcome, issues: Sequence[Issue]
) -> ConditionState:
    rollback = [Issue(Reason.ROLLED_BACK, outcome.rolled_back)] if outcome.rolled_back else []
    degraded = _degraded([*_spec_issues(specs), *rollback, *issues])
    secret = specs.keys_being_removed
    has_just_completed = outcome.complete and specs.is_rolling_out
    if not degraded.is_true or not secret or has_just_completed:
        return degraded
    note = (
        f"The gateway requires the API keys of the Secret {secret.name} until the edit that removes them has "
        "been rolled out."
    )
    return degraded._replace(message=f"{note}\n{degraded.message}")


def _up_to_date(
    plan: Plan, outcome: ReconcileOutcome, ready: ConditionState, issues: Sequence[Issue]
) -> ConditionState:
    """Return `UpToDate`, which is true only if the latest spec serves.

    An earlier spec can keep `Ready` true.
    """
    if plan.specs.problems:
        return _accepted(plan.specs)
    if outcome.rolled_back:
        return ConditionState(False, Reason.ROLLED_BACK, outcome.rolled_back)
    shortfall = rollout_state.shortfall(plan)
    if outcome.complete and ready.is_true and not shortfall:
        return ConditionState(True, Reason.COMPLETE, "The latest spec is serving.")
    if issues:
        return _from_issues(False, issues)
    if not ready.is_true and not shortfall:
        return ready
    reason = rollout_state.reason(plan, has_failures=False)
    return ConditionState(False, reason, shortfall or "Some pods do not run the current spec yet.")


def _spec_issues(specs: EffectiveSpecs) -> list[Issue]:
    return [Issue(Reason.INVALID_SPEC, problem.sentence()) for problem in specs.problems]


def _scaled_to_zero(desired: DesiredState) -> Iterator[Issue]:
    """Yield an issue for each OmniStage that was scaled to zero by hand, which no request can undo."""
    for role, omni_stage in desired.omni_stages.items():
        if not omni_stage["spec"]["replicas"] and not role.can_scale_to_zero:
            yield Issue(
                Reason.SCALED_TO_ZERO,
                f"The OmniStage {kube.name_of(omni_stage)} has 0 replicas. Until it is scaled up, no "
                "revision can become ready.",
            )


def _distinct(issues: Sequence[Issue]) -> list[Issue]:
    """Drop repeated issues. A cell's recorded failure repeats its pod's issue, without the log command."""
    distinct: dict[str, Issue] = {}
    for issue in issues:
        distinct.setdefault(without_log_command(issue.message), issue)
    return list(distinct.values())


def _from_issues(is_true: bool, issues: Sequence[Issue]) -> ConditionState:
    """Return a condition with the reason of the first issue, and a line for each issue.

    The first issue of each reason is listed before the others, so that many of one kind cannot hide another.
    """
    first_by_reason: dict[Reason, Issue] = {}
    for issue in issues:
        first_by_reason.setdefault(issue.reason, issue)
    ordered = sorted(issues, key=lambda issue: issue != first_by_reason[issue.reason])
    lines = [issue.message for issue in ordered[:_MAX_ISSUES_IN_MESSAGE]]
    if len(ordered) > len(lines):
        lines.append(f"And {len(ordered) - len(lines)} more.")
    return ConditionState(is_true, issues[0].reason, "\n".join(lines))
