"""Which revisions have a gateway Deployment after a plan, and what each Deployment is."""

from omnistage_api import Json
from omnistage_operator.manifests import gateway
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout import garbage, gateway_recovery
from omnistage_operator.rollout.drains import DrainPlan
from omnistage_operator.rollout.planner import Plan


def desired_needs_gateway(plan: Plan, created_required_replicas: bool) -> bool:
    """Return whether the desired revision has stages for a gateway to send requests to."""
    if created_required_replicas and plan.actions.starts_revision:
        return True
    return garbage.needs_gateway(plan.desired.revision.id, plan.observed)


def outgoing_revision(plan: Plan) -> Revision | None:
    """Return the last known good revision, if another is replacing it and it still needs its gateway."""
    if not plan.last_good or plan.last_good.revision.id == plan.desired.revision.id:
        return None
    revision = plan.last_good.revision
    is_running = any(replica.live and replica.revision == revision.id for replica in plan.observed.replicas)
    return revision if is_running or plan.observed.of_kind("Deployment", revision.id) else None


def deployment(revision: Revision, plan: Plan, drain_plan: DrainPlan, account: Json | None) -> Json:
    """Return the revision's gateway Deployment, with any surge for a drain and any restart for recovery."""
    surge = {"spec": {"replicas": drain_plan.gateway_replicas(revision)}}
    recovery = gateway_recovery.deployment_layer(revision, account, plan.observed)
    return common.merge_layers([gateway.deployment(revision), surge, recovery])
