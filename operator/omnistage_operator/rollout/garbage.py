"""Garbage collection: finds the children of a pipeline that nothing needs.

The revision that last served stays until the rollout of the new one is complete. Its gateway then drains
before its stages do. Its Service stays until the last stage pod has gone, so that clients can still fetch
the videos on those pods.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.manifests.supporting import ObjectKey
from omnistage_operator.observed import TERMINATION_MARGIN, ObservedPod, ObservedState
from omnistage_operator.rollout.planner import Plan

# The revision label, as it reads on an object that all revisions share.
_NO_REVISION = ""


def needs_gateway(revision: str, observed: ObservedState) -> bool:
    """Return whether the revision should have a gateway. A revision that is waiting for capacity has none."""
    if observed.served_revision == revision:
        return True
    return any(
        replica.live and replica.placed and replica.revision == revision for replica in observed.replicas
    )


def unused_children(plan: Plan, supporting_objects: Collection[ObjectKey]) -> list[Json]:
    """Return the children to delete.

    `supporting_objects` has the keys from `supporting.for_desired`, for the plan's desired state and for its
    last known good one.
    """
    unused = [*_of_retired_revisions(plan), *_unreferenced(plan.observed, supporting_objects)]
    return [body for body in unused if not kube.is_terminating(body)]


def pods_on_lost_nodes(plan: Plan) -> list[ObservedPod]:
    """Return the pods to delete by force, because no kubelet will confirm their deletion.

    Until they are gone, they hold their names and quota, and keep their Deployments from being deleted.
    """
    observed = plan.observed
    has_usable_node = any(node.ready and not node.cordoned for node in plan.inventory.nodes.values())
    stage_pods = [pod for pod in observed.pods if pod.terminating]
    gateway_pods = [pod for pod in observed.gateway_pods if pod.terminating or has_usable_node]
    lost = filter(plan.node_health.is_lost, [*stage_pods, *gateway_pods])
    # A pod with no grace period left has been deleted by force already. Only a finalizer keeps it listed.
    return [pod for pod in lost if pod.body["metadata"].get("deletionGracePeriodSeconds") != 0]


def _of_retired_revisions(plan: Plan) -> list[Json]:
    """Return the objects of revisions that have stopped. The gateway goes first, and then the stage pods."""
    observed = plan.observed
    gateways = {kube.label(body, names.REVISION): body for body in observed.of_kind("Deployment")}
    in_force = {plan.desired.revision.id, observed.served_revision or _NO_REVISION}

    running: set[str] = set()
    if not plan.specs.suspended:
        running |= in_force
        if plan.specs.problems:
            # An invalid edit leaves alone the revision that was being rolled out.
            running |= {revision for revision, body in gateways.items() if not kube.is_terminating(body)}
    keeps_gateway = {revision for revision in running if needs_gateway(revision, observed)}
    keeps_pods = running | {revision for revision, body in gateways.items() if _may_serve(body, plan.now)}
    keeps_config = in_force | keeps_pods | {pod.revision for pod in observed.pods} | {_NO_REVISION}

    kept_revisions = {"Deployment": keeps_gateway, "ConfigMap": keeps_config, "Service": keeps_config}
    retired = []
    for kind, kept in kept_revisions.items():
        retired += [body for body in observed.of_kind(kind) if kube.label(body, names.REVISION) not in kept]
    return [*retired, *(pod.body for pod in observed.pods if pod.revision not in keeps_pods)]


def _unreferenced(observed: ObservedState, supporting_objects: Collection[ObjectKey]) -> list[Json]:
    """Return the ResourceClaims, OmniStages and NetworkPolicies that no pod and no desired state uses."""
    used = set(supporting_objects)
    used |= {("OmniStage", replica.owner) for replica in observed.replicas}
    # Claims are kept by pod, not by replica. A cell's member on a lost node stays listed, and must not keep
    # the claims of the other members.
    for pod in observed.pods:
        claims = pod.body["spec"].get("resourceClaims", [])
        used |= {("ResourceClaim", claim.get("resourceClaimName")) for claim in claims}
    unreferenced = []
    for kind in ("ResourceClaim", "OmniStage", "NetworkPolicy"):
        unreferenced += [body for body in observed.of_kind(kind) if (kind, kube.name_of(body)) not in used]
    return unreferenced


def _may_serve(gateway: Json, now: datetime) -> bool:
    """Return whether a gateway's Deployment is running, or its pods may still be draining.

    The grace period is read from the Deployment, because the spec that set its timeouts may be gone.
    """
    deleted_at = gateway["metadata"].get("deletionTimestamp")
    if not deleted_at:
        return True
    grace = timedelta(seconds=gateway["spec"]["template"]["spec"]["terminationGracePeriodSeconds"])
    return now - datetime.fromisoformat(deleted_at) < grace + TERMINATION_MARGIN
