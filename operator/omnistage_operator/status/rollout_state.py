"""How far the pods are from the spec in force, for the conditions `Progressing` and `UpToDate`."""

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.podspec import runtimes
from omnistage_operator.rollout.planner import Plan


def reason(plan: Plan, has_failures: bool) -> Reason:
    """Return why the pods are not yet as specified. Only a change of the spec, or a restart, is a rollout."""
    observed = plan.planner.observed
    if not observed.served_revision:
        return Reason.STARTING
    if _is_rollout(plan):
        return Reason.ROLLING_OUT
    if has_failures:
        return Reason.RECOVERING
    unready = any(replica.live and not replica.ready for replica in observed.replicas)
    terminating = any(pod.is_draining(plan.planner.now) for pod in observed.pods)
    if (terminating or plan.actions.delete) and not (unready or plan.actions.batches):
        return Reason.TERMINATING
    return Reason.STARTING


def shortfall(plan: Plan) -> str | None:
    """Return what keeps the goal from serving every request with all its replicas, or None if nothing does.

    Replicas that autoscaling adds above `minReplicas` are not waited for, and nor are terminating pods.
    """
    desired, observed = plan.desired, plan.planner.observed
    in_cells = runtimes.for_pipeline(desired.revision.resolved).in_cells
    up = [replica for replica in observed.replicas if plan.node_health.is_up(replica)]
    for role in desired.roles:
        required = role.autoscaling.min_replicas if role.autoscaling else desired.replica_count(role)
        ready = sum(desired.is_current(replica, role) for replica in up)
        if ready < required:
            what = "cells" if in_cells else f"replicas of {role.name}"
            return f"{ready} of {required} {what} are ready with the current spec."
    gateways = [pod.revision for pod in observed.gateway_pods if pod.ready]
    ready = gateways.count(desired.revision.id)
    required = desired.revision.pipeline.spec.gateway.replicas
    if ready < required:
        return f"{ready} of {required} gateway pods are ready with the current spec."
    if ready < len(gateways):
        return "The gateway of an earlier revision still receives requests."
    return None


def _is_rollout(plan: Plan) -> bool:
    desired, observed = plan.desired, plan.planner.observed
    if plan.planner.specs.is_rolling_out or desired.revision.id != observed.served_revision:
        return True
    present = (
        replica
        for replica in observed.replicas
        if any(pod.live or pod.is_draining(plan.planner.now) for pod in replica.pods)
    )
    for replica in present:
        if replica.revision != desired.revision.id:
            return True
        # A cell that has lost a member cannot be compared with the spec.
        if replica.live and not desired.matches(replica):
            return True
    return len(observed.of_kind("Deployment")) > 1
