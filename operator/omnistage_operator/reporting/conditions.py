"""A pipeline's conditions. The same state always gives the same words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_api.v1alpha1.status import ConditionType, Reason
from omnistage_operator import observed, runtimes
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.planning import Plan
from omnistage_operator.health import diagnosis
from omnistage_operator.observed import Observed
from omnistage_operator.reporting import progress
from omnistage_operator.troubles import Trouble, joined, without_log_command
from omnistage_operator.wanted.goals import Goal

_MAX_SENTENCES = 6
_STARTING = "Pods are starting; their logs show how far the models have loaded."


class Finding(NamedTuple):
    """A condition, before it is dated."""

    holds: bool
    reason: Reason
    message: str


Findings: TypeAlias = dict[ConditionType, Finding]


class Outcome(NamedTuple):
    """What came of acting on a plan."""

    placed: bool
    landed: bool
    obstacles: Sequence[Trouble]
    """What planning and creating met."""
    ailments: Sequence[Trouble]
    """What is wrong with the pods, and then what was with their forerunners."""
    rolled_back: str | None


def of(plan: Plan, outcome: Outcome) -> Findings:
    course, seen = plan.planner.course, plan.planner.seen
    if course.suspended:
        return _suspended(course, seen)
    troubles = _distinct([*outcome.obstacles, *outcome.ailments, *_scaled_to_zero(plan.goal)])
    if outcome.rolled_back and course.on_trial:
        # The pods of the change are about to be deleted, and their logs with them.
        troubles = [Trouble(reason, without_log_command(message)) for reason, message in troubles]
    undone = [Trouble(Reason.ROLLED_BACK, outcome.rolled_back)] if outcome.rolled_back else []
    degraded = _degradation([*_invalid(course), *undone, *troubles])
    if degraded.holds and course.keys and not (outcome.landed and course.on_trial):
        degraded = degraded._replace(message=f"{course.keys}\n{degraded.message}")
    placed = Finding(True, Reason.PLACED, "Every stage has a node.")
    ready = _unless_outage(_readiness(plan, troubles), seen)
    return {
        "Accepted": _acceptance(course),
        "Placed": placed
        if outcome.placed or not troubles
        else _listing(False, outcome.obstacles or troubles),
        "Ready": ready,
        "Progressing": _progress(plan, outcome),
        "Degraded": degraded,
        "UpToDate": _up_to_date(plan, outcome, ready, troubles),
    }


def of_adrift(course: Course, seen: Observed) -> Findings:
    """For an invalid spec, with none before it to go by."""
    if course.suspended:
        return _suspended(course, seen)
    troubles = [*_invalid(course), *diagnosis.of(seen, {seen.served}), *seen.gateway_health.troubles]
    ready = _SERVING if seen.is_whole(seen.served) else Finding(False, *troubles[0])
    stopped = Finding(False, Reason.INVALID_SPEC, "No pod is started or stopped until the spec is valid.")
    return {
        "Accepted": _acceptance(course),
        "Placed": stopped,
        "Ready": _unless_outage(ready, seen),
        "Progressing": stopped,
        "Degraded": _degradation(troubles),
        "UpToDate": _acceptance(course),
    }


_SERVING = Finding(True, Reason.SERVING, "The gateway and every stage are ready.")


def _suspended(course: Course, seen: Observed) -> Findings:
    idle = Finding(
        False, Reason.SUSPENDED, "The pipeline is suspended. Unset spec.suspend to start it again."
    )
    draining = Finding(True, Reason.SUSPENDED, "The gateway drains, and then the stages do.")
    return {
        "Accepted": _acceptance(course),
        "Placed": idle,
        "Ready": idle,
        "Progressing": draining if seen.pods or seen.of_kind("Deployment") else idle,
        "Degraded": _degradation(_invalid(course)),
        "UpToDate": _acceptance(course) if course.problems else idle,
    }


def _distinct(troubles: Sequence[Trouble]) -> list[Trouble]:
    """A cell's recorded failure repeats the trouble of its pod, but for the command that shows the log."""
    distinct: dict[str, Trouble] = {}
    for trouble in troubles:
        distinct.setdefault(without_log_command(trouble.message), trouble)
    return list(distinct.values())


def _invalid(course: Course) -> list[Trouble]:
    return [Trouble(Reason.INVALID_SPEC, problem.sentence()) for problem in course.problems]


def _acceptance(course: Course) -> Finding:
    valid = Finding(True, Reason.VALID, "The spec is valid.")
    return _listing(False, _invalid(course)) if course.problems else valid


def _unless_outage(ready: Finding, seen: Observed) -> Finding:
    """Pods can be ready while no gateway reaches them."""
    outage = seen.gateway_health.outage
    return Finding(False, *outage) if ready.holds and outage else ready


def _readiness(plan: Plan, troubles: Sequence[Trouble]) -> Finding:
    seen = plan.planner.seen
    if any(seen.is_whole(pod.revision) for pod in seen.gateway_pods):
        return _SERVING
    goal = plan.fallback if plan.fallback and plan.goal.revision.id != seen.served else plan.goal
    dormant = goal.dormant(seen)
    waking = [role for role in dormant if goal.stages[role]["spec"]["replicas"]]
    if seen.has_gateway(seen.served) and seen.is_staffed(seen.served, dormant) and not (waking and troubles):
        names = [role.name for role in waking or dormant]
        verb, pronoun = ("is", "it") if len(names) == 1 else ("are", "them")
        state = "waking" if waking else f"asleep, and the next request wakes {pronoun}"
        return Finding(True, Reason.ASLEEP, f"The gateway is ready. {joined(names)} {verb} {state}.")
    return Finding(False, *troubles[0]) if troubles else Finding(False, Reason.STARTING, _STARTING)


def _progress(plan: Plan, outcome: Outcome) -> Finding:
    goal, seen, now = plan.goal, plan.planner.seen, plan.planner.now
    if plan.planner.course.problems:
        return Finding(
            False, Reason.INVALID_SPEC, "The last good spec stays in force until this one is valid."
        )
    wanted = sum(map(goal.wanted, goal.stages))
    up = sum(each.ready and goal.wants(each) for each in seen.replicas)
    present = sum(any(pod.live or pod.is_draining(now) for pod in each.pods) for each in seen.replicas)
    whole = outcome.landed and seen.is_staffed(goal.revision.id, goal.dormant(seen))
    complete = whole and up == wanted == present and len(seen.of_kind("Deployment")) == 1
    if outcome.rolled_back:
        return Finding(not complete, Reason.ROLLED_BACK, outcome.rolled_back)
    if complete and not plan.step.batches:
        return Finding(False, Reason.COMPLETE, "Every pod runs the current spec.")
    if outcome.obstacles and (not outcome.placed or plan.step.blocked):
        first = outcome.obstacles[0].reason
        awaits_nodes = first == Reason.PROVISIONING or (first == Reason.PREEMPTED and plan.step.floats)
        return _listing(awaits_nodes, outcome.obstacles)
    what = "cells" if runtimes.of(goal.revision.pipeline.spec).in_cells else "stage replicas"
    reason = progress.reason(plan, has_failures=bool(outcome.ailments))
    return Finding(True, reason, f"{up} of {wanted} {what} are ready with the current spec.")


def _up_to_date(plan: Plan, outcome: Outcome, ready: Finding, troubles: Sequence[Trouble]) -> Finding:
    """True only if the spec as last written serves, whereas an earlier spec may keep `Ready` true."""
    course = plan.planner.course
    if course.problems:
        return _acceptance(course)
    if outcome.rolled_back:
        return Finding(False, Reason.ROLLED_BACK, outcome.rolled_back)
    shortfall = progress.shortfall(plan)
    if outcome.landed and ready.holds and not shortfall:
        return Finding(True, Reason.COMPLETE, "The spec as last written serves.")
    if troubles:
        return _listing(False, troubles)
    if not (ready.holds or shortfall):
        return ready
    reason = progress.reason(plan, has_failures=False)
    return Finding(False, reason, shortfall or "Some pods do not run the current spec yet.")


def _scaled_to_zero(goal: Goal) -> Iterator[Trouble]:
    for role, stage in goal.stages.items():
        if not stage["spec"]["replicas"] and not role.may_sleep:
            said = f"The OmniStage {observed.name_of(stage)} has 0 replicas."
            yield Trouble(Reason.SCALED_TO_ZERO, f"{said} Until it is scaled up, no revision can turn ready.")


def _degradation(troubles: Sequence[Trouble]) -> Finding:
    return _listing(True, troubles) if troubles else Finding(False, Reason.HEALTHY, "Nothing is wrong.")


def _listing(holds: bool, troubles: Sequence[Trouble]) -> Finding:
    """One trouble of each kind comes first, so that many of one kind cannot hide another."""
    firsts = {trouble.reason: trouble for trouble in reversed(troubles)}.values()
    messages = [trouble.message for trouble in sorted(troubles, key=lambda trouble: trouble not in firsts)]
    more = len(messages) - _MAX_SENTENCES
    text = "\n".join(messages[:_MAX_SENTENCES]) + (f"\nAnd {more} more." if more > 0 else "")
    return Finding(holds, troubles[0].reason, text)
