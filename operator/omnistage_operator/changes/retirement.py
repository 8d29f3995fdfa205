"""Which of a pipeline's children nothing needs any more.

The revision that last served stays until the new one has landed. Its gateway then drains before its stages,
and its Service stays until the last of them has gone, so that their videos can still be fetched.
"""

from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_operator import names, observed
from omnistage_operator.changes.planning import Plan
from omnistage_operator.manifests import network
from omnistage_operator.observed import LEAVING_MARGIN, Observed, Pod


def needs_gateway(revision: str, seen: Observed) -> bool:
    """A pipeline that waits for room has no gateway."""
    return seen.served == revision or any(
        r.live and r.placed and r.revision == revision for r in seen.replicas
    )


def retired(plan: Plan) -> list[Json]:
    course, seen = plan.planner.course, plan.planner.seen
    fronts = {observed.label(body, names.REVISION): body for body in seen.of_kind("Deployment")}
    known = {plan.goal.revision.id, seen.served or ""}
    # An invalid edit leaves a revision that was on trial as it is.
    kept = {each for each, body in fronts.items() if course.problems and not observed.is_leaving(body)}
    current = set() if course.suspended else known | kept
    draining = current | {each for each, body in fronts.items() if _may_serve(body, plan.planner.now)}
    mounted = known | draining | {pod.revision for pod in seen.pods} | {""}
    fronted = {each for each in current if needs_gateway(each, seen)}
    needed = {
        "Deployment": fronted,
        "ConfigMap": mounted,
        "Service": mounted,
    }
    old = [
        body
        for kind, keep in needed.items()
        for body in seen.of_kind(kind)
        if observed.label(body, names.REVISION) not in keep
    ]
    old += [pod.body for pod in seen.pods if pod.revision not in draining]
    return [body for body in (*old, *_unused(plan)) if not observed.is_leaving(body)]


def stranded(plan: Plan) -> list[Pod]:
    """Pods on lost nodes, whose deletion no kubelet will confirm. They hold names, quota and Deployments."""
    seen, hazards = plan.planner.seen, plan.hazards
    elsewhere = any(node.ready and not node.cordoned for node in plan.room.nodes.values())
    gateways = (pod for pod in seen.gateway_pods if pod.leaving or elsewhere)
    lost = filter(hazards.is_lost, [*(pod for pod in seen.pods if pod.leaving), *gateways])
    # One with no grace left has been removed already, and only a finalizer keeps it in sight.
    return [pod for pod in lost if pod.body["metadata"].get("deletionGracePeriodSeconds") != 0]


def _unused(plan: Plan) -> list[Json]:
    seen = plan.planner.seen
    # A member on a lost node stays in sight, and must not keep the claims of the others.
    claims = (claim for pod in seen.pods for claim in pod.body["spec"].get("resourceClaims", []))
    stages = [body for goal in (plan.goal, plan.fallback) if goal for body in goal.stages.values()]
    revisions = [goal.revision for goal in (plan.goal, plan.fallback) if goal]
    policies = [body for revision in revisions for body in network.policies(revision, seen)]
    used = {
        "ResourceClaim": {claim.get("resourceClaimName") for claim in claims},
        "OmniStage": {*map(observed.name_of, stages), *(each.owner for each in seen.replicas)},
        "NetworkPolicy": set(map(observed.name_of, policies)),
    }
    return [b for kind, keep in used.items() for b in seen.of_kind(kind) if observed.name_of(b) not in keep]


def _may_serve(gateway: Json, now: datetime) -> bool:
    """Its pods' grace period follows from the timeouts of its own spec, which may be gone by now."""
    deleted = gateway["metadata"].get("deletionTimestamp")
    grace = timedelta(seconds=gateway["spec"]["template"]["spec"]["terminationGracePeriodSeconds"])
    return not deleted or now - datetime.fromisoformat(deleted) < grace + LEAVING_MARGIN
