"""Says how far the pods are from the desired state, for the conditions `Progressing` and `UpToDate`."""

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.rollout import moves
from omnistage_operator.rollout.planner import Plan


def reason(plan: Plan, has_failures: bool) -> Reason:
    """Return why the pods are not yet as specified. Only a change of the spec, or a restart, is a rollout."""
    observed = plan.observed
    if not observed.served_revision:
        return Reason.STARTING
    if _is_rollout(plan):
        return Reason.ROLLING_OUT
    if has_failures:
        return Reason.RECOVERING
    if current_moves(plan):
        return Reason.MOVING
    has_unready = any(replica.live and not replica.ready for replica in observed.replicas)
    if has_unready or plan.actions.batches:
        return Reason.STARTING
    if plan.actions.delete or any(pod.is_draining(plan.now) for pod in observed.pods):
        return Reason.TERMINATING
    return Reason.STARTING


def current_moves(plan: Plan) -> list[moves.Move]:
    """Return the moves that are in progress, and those that the plan begins."""
    replicas = plan.observed.replicas
    by_uid = {replica.uid: replica for replica in replicas}
    successors = (new for new in plan.actions.planned_replicas if new.predecessor)
    return [*moves.in_progress(replicas), *(moves.Move(by_uid[new.predecessor], new) for new in successors)]


def shortfall(plan: Plan) -> str | None:
    """Return what keeps the desired state from serving every request with all its replicas, or None.

    Replicas that autoscaling adds above `minReplicas` are not waited for, and nor are terminating pods.
    """
    desired = plan.desired
    observed = plan.observed
    ready_replicas = list(filter(plan.node_health.is_up, observed.replicas))
    for role in desired.roles:
        required = role.autoscaling.min_replicas if role.autoscaling else desired.replica_count(role)
        ready = sum(desired.is_current(replica, role) for replica in ready_replicas)
        if ready < required:
            what = "cells" if desired.revision.resolved.runtime.runs_cells else f"replicas of {role.name}"
            return f"{ready} of {required} {what} are ready with the current spec."
    ready_gateways = [pod for pod in observed.gateway_pods if pod.ready]
    ready = sum(pod.revision == desired.revision.id for pod in ready_gateways)
    required = desired.revision.pipeline.spec.gateway.replicas
    if ready < required:
        return f"{ready} of {required} gateway pods are ready with the current spec."
    if ready < len(ready_gateways):
        return "The gateway of an earlier revision still receives requests."
    return None


def _is_rollout(plan: Plan) -> bool:
    desired = plan.desired
    observed = plan.observed
    if plan.specs.is_rolling_out or desired.revision.id != observed.served_revision:
        return True
    for replica in observed.replicas:
        if replica.revision != desired.revision.id and replica.is_present(plan.now):
            return True
        # A cell that has lost a member is not live, and cannot be compared with the spec.
        if replica.live and not desired.matches(replica):
            return True
    return len(observed.of_kind("Deployment")) > 1
