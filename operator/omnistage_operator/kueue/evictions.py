"""Evictions. Kueue only marks a Workload as evicted, and holds its quota until the owner gives it back."""

from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube
from omnistage_operator.issues import Issue
from omnistage_operator.kueue import workloads
from omnistage_operator.kueue.workloads import Workload
from omnistage_operator.observed import ObservedReplica, ObservedState


class Evictions(NamedTuple):
    """The replicas that have lost their quota."""

    to_delete: dict[ObservedReplica, str]
    """The live ones, each with the reason for its event."""
    stop: Issue | None = None
    """Set if a serving stage loses all its replicas. The gateway then drains, and every stage after it."""


def review(all_workloads: Sequence[Workload], observed: ObservedState) -> Evictions:
    """Return the evictions. A Workload that someone has deleted counts as evicted, as it does for a Job."""
    by_name = {workload.name: workload for workload in all_workloads}
    causes: dict[ObservedReplica, str] = {}
    for replica in observed.replicas:
        for name, _ in sorted(workloads.pod_sets_of([replica])):
            if name not in by_name or not by_name[name].is_admitted:
                causes[replica] = _cause(name, by_name.get(name))

    remaining = (replica for replica in observed.replicas if replica.live and replica not in causes)
    roles_with_quota = {(replica.revision, replica.owner) for replica in remaining}
    for replica, cause in causes.items():
        is_last = (replica.revision, replica.owner) not in roles_with_quota
        # A replica that was already terminating, as after a scale to zero, is no reason to stop the gateway.
        is_loss = replica.live or not observed.live_deployments
        if replica.revision == observed.served_revision and is_last and is_loss:
            return Evictions(
                {}, Issue(Reason.EVICTED, f"{cause} The pipeline drains, and then queues again.")
            )
    return Evictions({replica: "Kueue has evicted its Workload" for replica in causes if replica.live})


def _cause(name: str, workload: Workload | None) -> str:
    if workload and workload.is_evicted:
        message = kube.condition(workload.body, "Evicted")["message"]
        return f"Kueue has evicted the Workload {name}: {issues.quote(message, keep_start=True)}"
    return f"The Workload {name} has been deleted, or has lost its admission."
