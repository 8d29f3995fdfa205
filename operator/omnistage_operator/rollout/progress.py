"""Decides how a rollout ends: it completes and becomes the last known good spec, or it is rolled back.

The progress deadline runs only while a new pod has a node and is not ready, so waiting for capacity does not
count. It starts again each time that a further replica turns ready. The elapsed time is kept in the status,
so it survives a restart of the operator.
"""

from collections.abc import Sequence
from datetime import datetime

from omnistage_api import Json
from omnistage_api.v1alpha1.status import RolloutAttempt
from omnistage_operator import kube
from omnistage_operator.issues import Issue, without_log_command
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.rollout import key_policy
from omnistage_operator.rollout.planner import Plan


def is_complete(plan: Plan, gateway: Json | None) -> bool:
    """Return whether the desired state can take over from all earlier specs.

    `gateway` is the desired revision's Deployment, as this reconcile has left it.
    """
    observed = plan.observed
    revision = plan.desired.revision.id
    if not gateway or not observed.has_ready_gateway(revision) or not _changed_roles_are_ready(plan):
        return False
    is_new_revision = revision != observed.served_revision
    if is_new_revision and not observed.is_available(observed.served_revision):
        # Nothing else serves, so one ready replica of each stage is enough.
        return observed.is_available(revision)
    if not _is_deployment_updated(gateway) or not _stages_can_take_over(plan):
        return False
    if not is_new_revision:
        return True
    gateway_pods = observed.live_gateway_pods(revision)
    return not any(pod.node and not pod.ready for pod in gateway_pods)


def with_keys_released(plan: Plan) -> Plan:
    """Return the plan, with no API keys for the desired gateway if removing them is all that is left to do.

    The gateway that has the keys need not be ready for that, because its Secret may be gone already.
    """
    specs = plan.specs
    if specs.required_keys and not specs.enforced_keys and _stages_can_take_over(plan):
        return plan._replace(desired=key_policy.desired_with(plan.desired, None))
    return plan


def update_progress(plan: Plan, gateway: Json | None, issues: Sequence[Issue]) -> RolloutAttempt:
    """Return the state of the rollout after this reconcile, for `status.rollout`.

    If the rollout is rolled back, the first of the `issues` is reported as the cause.
    """
    observed = plan.observed
    attempt = plan.specs.attempt
    new_replicas = [replica for replica in observed.replicas if _is_new(replica, plan)]
    ready_count = sum(replica.ready for replica in new_replicas)
    if ready_count > attempt.ready_replicas:
        attempt = RolloutAttempt(ready_replicas=ready_count)

    was_rejected = bool(plan.planner.rejections) and not plan.actions.placed
    if was_rejected and not observed.is_available(observed.served_revision):
        return _rolled_back("Nodes rejected the new pods, and no revision is serving.", issues)

    elapsed = _elapsed_seconds(attempt, plan.now)
    awaited = _awaited_pod(plan, new_replicas) or _awaited_gateway(plan, gateway)
    if not awaited:
        return attempt.model_copy(update={"seconds": elapsed, "since": None})
    deadline = plan.desired.deadline_seconds
    if elapsed >= deadline:
        return _rolled_back(f"{awaited} was not ready within {deadline} s.", issues)
    return attempt.model_copy(update={"since": attempt.since or kube.timestamp(plan.now)})


def _stages_can_take_over(plan: Plan) -> bool:
    """Return whether the desired state's replicas can take over from all others."""
    observed = plan.observed
    revision = plan.desired.revision.id
    if not _changed_roles_are_ready(plan):
        return False
    if revision == observed.served_revision:
        own = (replica for replica in observed.replicas if replica.live and replica.revision == revision)
        return all(map(plan.desired.matches, own))
    # The old revision keeps its share of the load until the new one has all the replicas that fit.
    return observed.stages_ready(revision) and not _has_starting_replica(plan)


def _changed_roles_are_ready(plan: Plan) -> bool:
    """Return whether each changed role has a ready replica.

    With no last known good spec, every role counts as changed.
    """
    desired = plan.desired
    if not plan.specs.last_good:
        return desired.stages_ready(plan.observed)
    ready = [replica for replica in plan.observed.replicas if replica.ready]
    return all(any(desired.is_current(replica, role) for replica in ready) for role in desired.unverified)


def _is_deployment_updated(gateway: Json) -> bool:
    """Return whether all of the Deployment's pods have its latest template."""
    status = gateway.get("status", {})
    is_status_current = status.get("observedGeneration", 0) >= gateway["metadata"]["generation"]
    return bool(is_status_current and status.get("updatedReplicas", 0) == status.get("replicas"))


def _has_starting_replica(plan: Plan) -> bool:
    return any(
        replica.live and replica.placed and not replica.ready and plan.desired.matches(replica)
        for replica in (*plan.observed.replicas, *plan.actions.planned_replicas)
    )


def _is_new(replica: ObservedReplica, plan: Plan) -> bool:
    """Return whether the replica has nodes, and runs the desired spec but not the last known good one."""
    if not (replica.live and replica.placed and plan.desired.matches(replica)):
        return False
    return not (plan.last_good and plan.last_good.matches(replica))


def _elapsed_seconds(attempt: RolloutAttempt, now: datetime) -> int:
    """Return how much of the progress deadline has been used."""
    if not attempt.since:
        return attempt.seconds
    return attempt.seconds + int((now - datetime.fromisoformat(attempt.since)).total_seconds())


def _awaited_pod(plan: Plan, new_replicas: list[ObservedReplica]) -> str | None:
    """Return the new stage pod that keeps the deadline running, as the subject of a sentence."""
    nodes_with_draining_pods = {pod.node for pod in plan.observed.pods if pod.is_draining(plan.now)}
    for replica in new_replicas:
        waits_for_capacity = any(
            not pod.bound and pod.node in nodes_with_draining_pods for pod in replica.pods
        )
        if replica.ready or waits_for_capacity or plan.node_health.has_lost(replica):
            continue
        unready = next(pod for pod in replica.pods if not pod.ready)
        return f"The pod {unready.name}"
    return None


def _awaited_gateway(plan: Plan, gateway: Json | None) -> str | None:
    """Return "The gateway" if only the gateway keeps the deadline running, or else None."""
    pods = plan.observed.live_gateway_pods(plan.desired.revision.id)
    if not gateway or any(pod.unschedulable for pod in pods):
        return None
    if _is_deployment_updated(gateway) and pods and all(pod.ready for pod in pods):
        return None
    return "The gateway" if plan.desired.stages_ready(plan.observed) else None


def _rolled_back(why: str, issues: Sequence[Issue]) -> RolloutAttempt:
    sentences = [why]
    if issues:
        sentences.append(without_log_command(issues[0].message))
    sentences.append("The change was rolled back to the last known good spec.")
    sentences.append("Edit the spec, or run `omnistage restart`, to try again.")
    return RolloutAttempt(rolled_back=" ".join(filter(None, sentences)))
