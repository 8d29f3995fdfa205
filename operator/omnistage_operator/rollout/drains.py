"""Decides what a node drain may evict.

A PodDisruptionBudget allows the eviction of any replica but the last ready one, even while the operator is
down. A replica on a cordoned node is replaced. If it is still there after `rollout.nodeDrainTimeoutSeconds`,
it is released: its pods get a label that takes them out of their budget. The time is counted from an
annotation on the pod, so a restart of the operator does not prolong it.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube, names
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import disruption_budgets
from omnistage_operator.observed import ObservedPod, ObservedReplica
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout.planner import Plan

_SETTING = "spec.rollout.nodeDrainTimeoutSeconds"


class CordonedReplica(NamedTuple):
    """A stage's replica, a cell or a gateway pod that is on a cordoned node, in whole or in part."""

    pods: Sequence[ObservedPod]
    first_cordoned: ObservedPod
    """The pod that has been on a cordoned node for longest."""
    deadline: datetime
    """When its pods are released."""
    is_last: bool
    """Whether this replica is ready, and no ready replica on a usable node can serve in its place."""
    has_replacement: bool
    """Whether a replica that will serve in its place has a node."""


class DrainPlan:
    """The PodDisruptionBudgets, and the labels and annotations of pods, that go with one plan."""

    def __init__(self, plan: Plan) -> None:
        rollout = plan.desired.revision.pipeline.spec.rollout
        self._plan = plan
        self._observed = plan.observed
        self._now = plan.now
        self._timeout = timedelta(seconds=rollout.node_drain_timeout_seconds)
        self.pods = [pod for pod in (*self._observed.pods, *self._observed.gateway_pods) if pod.live]
        """The pipeline's live stage pods and gateway pods."""
        cordoned_pods = filter(plan.node_health.is_cordoned, self.pods)
        self._cordoned_at = {pod: self._cordon_time(pod) for pod in cordoned_pods}
        self._cordoned = [*self._cordoned_stages(), *self._cordoned_gateways()] if self._timeout else []
        overdue = (replica for replica in self._cordoned if replica.deadline <= self._now)
        self.released = {pod for replica in overdue for pod in replica.pods}
        """The pods that no budget protects. A cell's members are released together."""

    @property
    def has_pending_deadline(self) -> bool:
        """Whether some replica on a cordoned node has yet to be released."""
        return any(replica.deadline > self._now for replica in self._cordoned)

    def budgets(self) -> list[Json]:
        """Return the budgets.

        They count planned pods too, so that they are correct before those pods become ready.
        """
        plan = self._plan
        if plan.specs.suspended:
            return []
        replicas = [replica for replica in self._observed.replicas if replica.live or replica.broken]
        replicas += plan.actions.planned_replicas
        gateways = {kube.label(body, names.REVISION) for body in self._observed.live_deployments}
        if plan.actions.starts_revision:
            gateways.add(plan.desired.revision.id)
        return disruption_budgets.build(plan.desired.revision, replicas, gateways, self.released)

    def metadata_patch(self, pod: ObservedPod) -> Json:
        """Return what must change in the pod's labels and annotations, which may be nothing."""
        patch: Json = {}
        evictable = "true" if pod in self.released else ""
        if kube.label(pod.body, names.EVICTABLE) != evictable:
            patch["labels"] = {names.EVICTABLE: evictable or None}
        since = kube.timestamp(self._cordoned_at[pod]) if pod in self._cordoned_at else ""
        if kube.annotation(pod.body, names.CORDONED_AT) != since:
            patch["annotations"] = {names.CORDONED_AT: since or None}
        return patch

    def gateway_replicas(self, revision: Revision) -> int:
        """Return the replica count of the gateway's Deployment, with one more for each cordoned pod.

        A Deployment would otherwise replace a pod only after it has been evicted.
        """
        declared = revision.pipeline.spec.gateway.replicas
        cordoned = sum(pod in self._cordoned_at for pod in self._observed.live_gateway_pods(revision.id))
        return declared + min(cordoned, declared)

    def issues(self) -> Iterator[Issue]:
        """Yield an issue for each last ready replica that blocks a drain and has no replacement."""
        reason = Reason.PROVISIONING if self._plan.actions.has_unpinned_pods else Reason.NO_ROOM
        for replica in self._cordoned:
            if replica.is_last and not replica.has_replacement and replica.deadline > self._now:
                pod = replica.first_cordoned
                yield Issue(
                    reason,
                    f"The pod {pod.name} blocks a drain of {pod.node} until "
                    f"{kube.timestamp(replica.deadline)} ({_SETTING}), because there is no capacity for its "
                    "replacement and no other replica is ready.",
                )

    def warning(self, pod: ObservedPod) -> str | None:
        """Return the message for a pod that is being released, if its eviction will interrupt the service."""
        if pod not in self.released:
            return None
        if not any(replica.is_last and replica.first_cordoned is pod for replica in self._cordoned):
            return None
        return (
            f"The pod {pod.name} may be evicted from {pod.node}, though no other replica is ready: it has "
            f"blocked the drain for {self._timeout.total_seconds():.0f} s ({_SETTING})."
        )

    def _cordon_time(self, pod: ObservedPod) -> datetime:
        """Return the time in the pod's annotation, or the present if it is missing, invalid or later."""
        try:
            return min(self._now, datetime.fromisoformat(kube.annotation(pod.body, names.CORDONED_AT)))
        except (TypeError, ValueError):
            return self._now

    def _cordoned_stages(self) -> Iterator[CordonedReplica]:
        for replica in self._observed.replicas:
            cordoned = [pod for pod in replica.pods if pod in self._cordoned_at]
            if not cordoned or replica in self._plan.actions.delete:
                continue
            first_cordoned = min(cordoned, key=lambda pod: self._cordoned_at[pod])
            substitutes = self._substitutes(replica)
            is_last = replica.ready and not any(substitute.ready for substitute in substitutes)
            deadline = self._cordoned_at[first_cordoned] + self._timeout
            yield CordonedReplica(replica.pods, first_cordoned, deadline, is_last, bool(substitutes))

    def _substitutes(self, replica: ObservedReplica) -> list[ObservedReplica]:
        """Return the role's replicas on usable nodes, in its own revision or one that is taking over."""
        desired_id = self._plan.desired.revision.id
        node_health = self._plan.node_health
        substitutes = []
        for other in (*self._observed.replicas, *self._plan.actions.planned_replicas):
            takes_over = other.revision == desired_id and replica.revision != desired_id
            usable = other.live and other.placed and not node_health.must_move(other)
            if usable and (takes_over or other.owner == replica.owner):
                substitutes.append(other)
        return substitutes

    def _cordoned_gateways(self) -> Iterator[CordonedReplica]:
        for pod in self._observed.gateway_pods:
            if pod not in self._cordoned_at:
                continue
            siblings = self._observed.live_gateway_pods(pod.revision)
            substitutes = [sibling for sibling in siblings if sibling not in self._cordoned_at]
            is_last = pod.ready and not any(substitute.ready for substitute in substitutes)
            if substitutes:
                has_replacement = any(substitute.unschedulable is None for substitute in substitutes)
            else:
                has_replacement = not self._cannot_create_gateway(pod.revision)
            deadline = self._cordoned_at[pod] + self._timeout
            yield CordonedReplica([pod], pod, deadline, is_last, has_replacement)

    def _cannot_create_gateway(self, revision: str) -> bool:
        """Return whether the API server rejects the Deployment's next pod, as with a full quota."""
        deployments = self._observed.of_kind("Deployment", revision)
        return any(kube.condition(body, "ReplicaFailure").get("status") == "True" for body in deployments)
