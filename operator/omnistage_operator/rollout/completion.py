"""What comes after a plan is carried out: what to record, and whether to reconcile again with no event."""

from collections.abc import Sequence
from datetime import timedelta

from omnistage_api import Json
from omnistage_api.v1alpha1.status import NodeRejection, RolloutAttempt
from omnistage_operator import kube
from omnistage_operator.issues import Issue
from omnistage_operator.rollout import last_known_good, moves, progress, provisioning, vendors
from omnistage_operator.rollout.planner import Plan


def new_last_known_good(plan: Plan, written_spec: Json) -> Json | None:
    """Return the object that records a completed rollout's spec as the last known good one.

    Return None if the written spec is not the one that serves, because it is invalid or was rolled back.
    """
    specs = plan.specs
    if specs.problems or specs.attempt.rolled_back:
        return None
    revision = plan.desired.revision
    recorded_vendors = specs.vendors if revision.id == plan.observed.served_revision else {}
    vendors_in_use = vendors.in_use(plan.observed, revision.id, recorded_vendors)
    return last_known_good.build(revision, written_spec, vendors_in_use)


def rollout_attempt(
    plan: Plan, is_complete: bool, gateway: Json | None, issues: Sequence[Issue]
) -> RolloutAttempt | None:
    """Return `status.rollout`: the progress of a rollout, the record of its rollback, or None."""
    specs = plan.specs
    if specs.is_rolling_out and not is_complete and not specs.suspended:
        return progress.update_progress(plan, gateway, issues)
    return specs.attempt if specs.attempt.rolled_back else None


def nodes_to_avoid(
    plan: Plan, rejections: Sequence[NodeRejection], attempt: RolloutAttempt | None
) -> list[NodeRejection]:
    """Return `status.refusals`: the nodes' rejections, and the backoff after provisioning has timed out."""
    if plan.specs.is_rolling_out and attempt and attempt.rolled_back:
        # The nodes rejected the pods of the edit, and may accept those of the spec that is restored.
        return []
    if not plan.actions.provisioning_timeout:
        return list(rejections)
    stage, node = provisioning.BACKOFF_KEY
    seconds = plan.desired.revision.pipeline.spec.placement.provision_timeout_seconds
    until = kube.timestamp(plan.now + timedelta(seconds=seconds))
    backoff = NodeRejection(stage=stage, node=node, message=plan.actions.provisioning_timeout, until=until)
    return [*rejections, backoff]


def has_running_timeout(plan: Plan) -> bool:
    """Return whether a child is in a state that ends after a timeout, which no watch will report."""
    observed = plan.observed
    if any(kube.is_terminating(deployment) for deployment in observed.of_kind("Deployment")):
        return True
    if moves.in_progress(observed.replicas):
        return True
    pods = (*observed.pods, *observed.gateway_pods)
    return any(pod.status.get("phase") == "Pending" or plan.node_health.is_down(pod) for pod in pods)
