"""Which of a pipeline's children nothing needs any more.

The revision that last served stays until the new one has landed. Its gateway then drains before its stages,
and its Service stays until the last of them has gone, so that their videos can still be fetched.
"""

from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.manifests import network
from omnistage_operator.observed import TERMINATION_MARGIN, ObservedPod, ObservedState
from omnistage_operator.rollout.planner import Plan


def needs_gateway(revision: str, observed: ObservedState) -> bool:
    """A pipeline that waits for room has no gateway."""
    return observed.served_revision == revision or any(
        r.live and r.placed and r.revision == revision for r in observed.replicas
    )


def unused_children(plan: Plan) -> list[Json]:
    specs, observed = plan.planner.specs, plan.planner.observed
    fronts = {kube.label(body, names.REVISION): body for body in observed.of_kind("Deployment")}
    known = {plan.desired.revision.id, observed.served_revision or ""}
    # An invalid edit leaves a revision that was on trial as it is.
    kept = {each for each, body in fronts.items() if specs.problems and not kube.is_terminating(body)}
    current = set() if specs.suspended else known | kept
    draining = current | {each for each, body in fronts.items() if _may_serve(body, plan.planner.now)}
    mounted = known | draining | {pod.revision for pod in observed.pods} | {""}
    fronted = {each for each in current if needs_gateway(each, observed)}
    needed = {
        "Deployment": fronted,
        "ConfigMap": mounted,
        "Service": mounted,
    }
    old = [
        body
        for kind, keep in needed.items()
        for body in observed.of_kind(kind)
        if kube.label(body, names.REVISION) not in keep
    ]
    old += [pod.body for pod in observed.pods if pod.revision not in draining]
    return [body for body in (*old, *_unused(plan)) if not kube.is_terminating(body)]


def pods_on_lost_nodes(plan: Plan) -> list[ObservedPod]:
    """Pods on lost nodes, whose deletion no kubelet will confirm. They hold names, quota and Deployments."""
    observed, node_health = plan.planner.observed, plan.node_health
    elsewhere = any(node.ready and not node.cordoned for node in plan.inventory.nodes.values())
    gateways = (pod for pod in observed.gateway_pods if pod.terminating or elsewhere)
    lost = filter(node_health.is_lost, [*(pod for pod in observed.pods if pod.terminating), *gateways])
    # One with no grace left has been removed already, and only a finalizer keeps it in sight.
    return [pod for pod in lost if pod.body["metadata"].get("deletionGracePeriodSeconds") != 0]


def _unused(plan: Plan) -> list[Json]:
    observed = plan.planner.observed
    # A member on a lost node stays in sight, and must not keep the claims of the others.
    claims = (claim for pod in observed.pods for claim in pod.body["spec"].get("resourceClaims", []))
    stages = [
        body for desired in (plan.desired, plan.last_good) if desired for body in desired.omni_stages.values()
    ]
    revisions = [desired.revision for desired in (plan.desired, plan.last_good) if desired]
    policies = [body for revision in revisions for body in network.policies(revision, observed)]
    used = {
        "ResourceClaim": {claim.get("resourceClaimName") for claim in claims},
        "OmniStage": {*map(kube.name_of, stages), *(each.owner for each in observed.replicas)},
        "NetworkPolicy": set(map(kube.name_of, policies)),
    }
    return [b for kind, keep in used.items() for b in observed.of_kind(kind) if kube.name_of(b) not in keep]


def _may_serve(gateway: Json, now: datetime) -> bool:
    """Its pods' grace period follows from the timeouts of its own spec, which may be gone by now."""
    deleted = gateway["metadata"].get("deletionTimestamp")
    grace = timedelta(seconds=gateway["spec"]["template"]["spec"]["terminationGracePeriodSeconds"])
    return not deleted or now - datetime.fromisoformat(deleted) < grace + TERMINATION_MARGIN
