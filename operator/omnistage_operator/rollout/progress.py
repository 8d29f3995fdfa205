"""How the trial of a change ends: it lands, and becomes the spec to fall back on, or it is given up.

The deadline runs only while a new pod has a place and is not ready, so waiting for room costs nothing.
It starts again with each further ready replica. Its count is in the status, and so outlives the operator.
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
    """`gateway` is the goal's Deployment, as this pass has left it."""
    observed, revision = plan.planner.observed, plan.desired.revision.id
    if not (gateway and observed.has_ready_gateway(revision) and _is_proven(plan)):
        return False
    if revision != observed.served_revision and not observed.is_available(observed.served_revision):
        return observed.is_available(revision)
    if not (_is_rolled(gateway) and _have_stages_landed(plan)):
        return False
    starting = (pod for pod in observed.gateway_pods if pod.live and pod.node and not pod.ready)
    return revision == observed.served_revision or not any(pod.revision == revision for pod in starting)


def with_keys_released(plan: Plan) -> Plan:
    """Return the plan, with no API keys for the goal's gateway if their removal is all that is left to land.

    The gateway that has the keys need not be ready for that, since its Secret may be gone already.
    """
    specs = plan.planner.specs
    if specs.required_keys and not specs.enforced_keys and _have_stages_landed(plan):
        return plan._replace(desired=key_policy.desired_with(plan.desired, None))
    return plan


def _have_stages_landed(plan: Plan) -> bool:
    """Whether the goal's replicas can take over from all others."""
    observed, revision = plan.planner.observed, plan.desired.revision.id
    if not _is_proven(plan):
        return False
    if revision == observed.served_revision:
        own = (replica for replica in observed.replicas if replica.live and replica.revision == revision)
        return all(map(plan.desired.matches, own))
    return observed.stages_ready(revision) and not _is_growing(plan)


def _is_proven(plan: Plan) -> bool:
    """Whether each role that has changed has a ready replica. With nothing to compare, all may have."""
    if not plan.planner.specs.last_good:
        return plan.planner.observed.stages_ready(
            plan.desired.revision.id, plan.desired.sleeping_stage_ids(plan.planner.observed)
        )
    ready = [each for each in plan.planner.observed.replicas if each.ready]
    return all(any(plan.desired.is_current(each, role) for each in ready) for role in plan.desired.unverified)


def _is_rolled(gateway: Json) -> bool:
    """Whether all its pods have its latest template."""
    status = gateway.get("status", {})
    heeded = status.get("observedGeneration", 0) >= gateway["metadata"]["generation"]
    return bool(heeded and status.get("updatedReplicas", 0) == status.get("replicas"))


def _is_growing(plan: Plan) -> bool:
    """The old revision carries its share of the load until the new one has all the replicas that fit."""
    replicas = [*plan.planner.observed.replicas, *plan.actions.planned_replicas]
    return any(
        each.live and each.placed and not each.ready and plan.desired.matches(each) for each in replicas
    )


def update_progress(plan: Plan, gateway: Json | None, issues: Sequence[Issue]) -> RolloutAttempt:
    """The course's attempt after this pass. The first of the `troubles` is taken for the cause of a miss."""
    planner, attempt = plan.planner, plan.planner.specs.attempt
    new = [each for each in planner.observed.replicas if each.live and each.placed and _is_new(each, plan)]
    if (ready := sum(each.ready for each in new)) > attempt.ready_replicas:
        attempt = RolloutAttempt(ready_replicas=ready)
    running = planner.now - datetime.fromisoformat(attempt.since) if attempt.since else None
    spent = attempt.seconds + (int(running.total_seconds()) if running else 0)
    cause = without_log_command(issues[0].message) if issues else None
    if (
        planner.rejections
        and not plan.actions.placed
        and not planner.observed.is_available(planner.observed.served_revision)
    ):
        return _given_up("Nodes refused the new pods, and nothing serves.", cause)
    if not (late := _awaited(plan, new, gateway)):
        return attempt.model_copy(update={"seconds": spent, "since": None})
    if spent >= (limit := plan.desired.deadline_seconds):
        return _given_up(f"{late} was not ready within {limit} s.", cause)
    return attempt.model_copy(update={"since": attempt.since or kube.timestamp(planner.now)})


def _is_new(replica: ObservedReplica, plan: Plan) -> bool:
    return plan.desired.matches(replica) and not (plan.last_good and plan.last_good.matches(replica))


def _awaited(plan: Plan, new: list[ObservedReplica], gateway: Json | None) -> str | None:
    observed, revision = plan.planner.observed, plan.desired.revision.id
    emptying = {pod.node for pod in observed.pods if pod.is_draining(plan.planner.now)}
    for each in new:
        waits = any(not pod.bound and pod.node in emptying for pod in each.pods)
        if not each.ready and not waits and not plan.node_health.has_lost(each):
            return f"The pod {next(pod.name for pod in each.pods if not pod.ready)}"
    fronts = [pod for pod in observed.gateway_pods if pod.live and pod.revision == revision]
    if not gateway or any(pod.unschedulable for pod in fronts):
        return None
    ready = _is_rolled(gateway) and fronts and all(pod.ready for pod in fronts)
    return (
        "The gateway"
        if not ready and observed.stages_ready(revision, plan.desired.sleeping_stage_ids(observed))
        else None
    )


def _given_up(why: str, cause: str | None) -> RolloutAttempt:
    back = "The spec that last served is back in force."
    again = "Edit the spec, or run `omnistage restart`, to try again."
    return RolloutAttempt(rolled_back=" ".join(filter(None, (why, cause, back, again))))
