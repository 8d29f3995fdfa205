"""How the trial of a change ends: it lands, and becomes the spec to fall back on, or it is given up.

The deadline runs only while a new pod has a place and is not ready, so waiting for room costs nothing.
It starts again with each further ready replica. Its count is in the status, and so outlives the operator.
"""

from collections.abc import Sequence
from datetime import datetime

from omnistage_api import Json
from omnistage_api.v1alpha1.status import RolloutAttempt
from omnistage_operator.changes import key_policy
from omnistage_operator.changes.planning import Plan
from omnistage_operator.health import refusals
from omnistage_operator.observed import Replica
from omnistage_operator.troubles import Trouble, without_log_command


def has_landed(plan: Plan, gateway: Json | None) -> bool:
    """`gateway` is the goal's Deployment, as this pass has left it."""
    seen, revision = plan.planner.seen, plan.goal.revision.id
    if not (gateway and seen.has_gateway(revision) and _is_proven(plan)):
        return False
    if revision != seen.served and not seen.is_whole(seen.served):
        return seen.is_whole(revision)
    if not (_is_rolled(gateway) and _have_stages_landed(plan)):
        return False
    starting = (pod for pod in seen.gateway_pods if pod.live and pod.node and not pod.ready)
    return revision == seen.served or not any(pod.revision == revision for pod in starting)


def with_keys_released(plan: Plan) -> Plan:
    """Return the plan, with no API keys for the goal's gateway if their removal is all that is left to land.

    The gateway that has the keys need not be ready for that, since its Secret may be gone already.
    """
    course = plan.planner.course
    if course.required_keys and not course.enforced_keys and _have_stages_landed(plan):
        return plan._replace(goal=key_policy.goal_with(plan.goal, None))
    return plan


def _have_stages_landed(plan: Plan) -> bool:
    """Whether the goal's replicas can take over from all others."""
    seen, revision = plan.planner.seen, plan.goal.revision.id
    if not _is_proven(plan):
        return False
    if revision == seen.served:
        own = (replica for replica in seen.replicas if replica.live and replica.revision == revision)
        return all(map(plan.goal.wants, own))
    return seen.is_staffed(revision) and not _is_growing(plan)


def _is_proven(plan: Plan) -> bool:
    """Whether each role that has changed has a ready replica. With nothing to compare, all may have."""
    if not plan.planner.course.fallback:
        return plan.planner.seen.is_staffed(plan.goal.revision.id, plan.goal.dormant(plan.planner.seen))
    ready = [each for each in plan.planner.seen.replicas if each.ready]
    return all(any(plan.goal.is_current(each, role) for each in ready) for role in plan.goal.untried)


def _is_rolled(gateway: Json) -> bool:
    """Whether all its pods have its latest template."""
    status = gateway.get("status", {})
    heeded = status.get("observedGeneration", 0) >= gateway["metadata"]["generation"]
    return bool(heeded and status.get("updatedReplicas", 0) == status.get("replicas"))


def _is_growing(plan: Plan) -> bool:
    """The old revision carries its share of the load until the new one has all the replicas that fit."""
    replicas = [*plan.planner.seen.replicas, *plan.step.replicas]
    return any(each.live and each.placed and not each.ready and plan.goal.wants(each) for each in replicas)


def advanced(plan: Plan, gateway: Json | None, troubles: Sequence[Trouble]) -> RolloutAttempt:
    """The course's attempt after this pass. The first of the `troubles` is taken for the cause of a miss."""
    planner, attempt = plan.planner, plan.planner.course.attempt
    new = [each for each in planner.seen.replicas if each.live and each.placed and _is_new(each, plan)]
    if (ready := sum(each.ready for each in new)) > attempt.ready_replicas:
        attempt = RolloutAttempt(ready_replicas=ready)
    running = planner.now - datetime.fromisoformat(attempt.since) if attempt.since else None
    spent = attempt.seconds + (int(running.total_seconds()) if running else 0)
    cause = without_log_command(troubles[0].message) if troubles else None
    if planner.refused and not plan.step.placed and not planner.seen.is_whole(planner.seen.served):
        return _given_up("Nodes refused the new pods, and nothing serves.", cause)
    if not (late := _awaited(plan, new, gateway)):
        return attempt.model_copy(update={"seconds": spent, "since": None})
    if spent >= (limit := plan.goal.deadline_seconds):
        return _given_up(f"{late} was not ready within {limit} s.", cause)
    return attempt.model_copy(update={"since": attempt.since or refusals.timestamp(planner.now)})


def _is_new(replica: Replica, plan: Plan) -> bool:
    return plan.goal.wants(replica) and not (plan.fallback and plan.fallback.wants(replica))


def _awaited(plan: Plan, new: list[Replica], gateway: Json | None) -> str | None:
    seen, revision = plan.planner.seen, plan.goal.revision.id
    emptying = {pod.node for pod in seen.pods if pod.is_draining(plan.planner.now)}
    for each in new:
        waits = any(not pod.bound and pod.node in emptying for pod in each.pods)
        if not each.ready and not waits and not plan.hazards.has_lost(each):
            return f"The pod {next(pod.name for pod in each.pods if not pod.ready)}"
    fronts = [pod for pod in seen.gateway_pods if pod.live and pod.revision == revision]
    if not gateway or any(pod.unschedulable for pod in fronts):
        return None
    ready = _is_rolled(gateway) and fronts and all(pod.ready for pod in fronts)
    return "The gateway" if not ready and seen.is_staffed(revision, plan.goal.dormant(seen)) else None


def _given_up(why: str, cause: str | None) -> RolloutAttempt:
    back = "The spec that last served is back in force."
    again = "Edit the spec, or run `omnistage restart`, to try again."
    return RolloutAttempt(rolled_back=" ".join(filter(None, (why, cause, back, again))))
