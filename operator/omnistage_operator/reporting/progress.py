"""How far the pods are from the spec in force, for the conditions `Progressing` and `UpToDate`."""

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import runtimes
from omnistage_operator.changes.planning import Plan


def reason(plan: Plan, has_failures: bool) -> Reason:
    """Return why the pods are not yet as specified. Only a change of the spec, or a restart, is a rollout."""
    seen = plan.planner.seen
    if not seen.served:
        return Reason.STARTING
    if _is_rollout(plan):
        return Reason.ROLLING_OUT
    if has_failures:
        return Reason.RECOVERING
    unready = any(replica.live and not replica.ready for replica in seen.replicas)
    terminating = any(pod.is_draining(plan.planner.now) for pod in seen.pods)
    if (terminating or plan.step.delete) and not (unready or plan.step.batches):
        return Reason.TERMINATING
    return Reason.STARTING


def shortfall(plan: Plan) -> str | None:
    """Return what keeps the goal from serving every request with all its replicas, or None if nothing does.

    Replicas that autoscaling adds above `minReplicas` are not waited for, and nor are terminating pods.
    """
    goal, seen = plan.goal, plan.planner.seen
    in_cells = runtimes.of(goal.revision.pipeline.spec).in_cells
    up = [replica for replica in seen.replicas if plan.hazards.is_up(replica)]
    for role in goal.stages:
        required = role.autoscaling.min_replicas if role.autoscaling else goal.wanted(role)
        ready = sum(goal.is_current(replica, role) for replica in up)
        if ready < required:
            what = "cells" if in_cells else f"replicas of {role.name}"
            return f"{ready} of {required} {what} are ready with the current spec."
    gateways = [pod.revision for pod in seen.gateway_pods if pod.ready]
    ready = gateways.count(goal.revision.id)
    required = goal.revision.pipeline.spec.gateway.replicas
    if ready < required:
        return f"{ready} of {required} gateway pods are ready with the current spec."
    if ready < len(gateways):
        return "The gateway of an earlier revision still receives requests."
    return None


def _is_rollout(plan: Plan) -> bool:
    goal, seen = plan.goal, plan.planner.seen
    if plan.planner.course.on_trial or goal.revision.id != seen.served:
        return True
    present = (
        replica
        for replica in seen.replicas
        if any(pod.live or pod.is_draining(plan.planner.now) for pod in replica.pods)
    )
    for replica in present:
        if replica.revision != goal.revision.id:
            return True
        # A cell that has lost a member cannot be compared with the spec.
        if replica.live and not goal.wants(replica):
            return True
    return len(seen.of_kind("Deployment")) > 1
