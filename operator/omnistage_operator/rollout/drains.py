"""Decides what a node drain may evict.

A budget allows the eviction of any replica but the last ready one, with or without the operator. A replica on
a cordoned node is replaced. If it is still there after `rollout.nodeDrainTimeoutSeconds`, it is released: its
pods get a label that takes them out of their budget. The wait is counted from an annotation on the pod, so a
restart of the operator does not prolong it.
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
    first: ObservedPod
    """The pod that has been on a cordoned node for longest."""
    deadline: datetime
    is_last: bool
    """Whether it is ready, and no ready replica on a usable node can serve in its place."""
    has_replacement: bool
    """Whether a replica that will serve in its place has a node."""


class DrainPlan:
    """The budgets, and the labels and annotations of pods, that one plan calls for."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._observed = plan.planner.observed
        self._now = plan.planner.now
        self._timeout = timedelta(
            seconds=plan.desired.revision.pipeline.spec.rollout.node_drain_timeout_seconds
        )
        self.pods = [pod for pod in (*self._observed.pods, *self._observed.gateway_pods) if pod.live]
        self._cordoned_at = {pod: self._since(pod) for pod in self.pods if plan.node_health.is_cordoned(pod)}
        self._cordoned = [*self._cordoned_stages(), *self._cordoned_gateways()] if self._timeout else []
        self.released = {pod for each in self._cordoned if each.deadline <= self._now for pod in each.pods}
        """The pods that no budget protects any more. A cell's members are released together."""

    @property
    def has_pending_deadline(self) -> bool:
        """Whether a deadline is still to come."""
        return any(each.deadline > self._now for each in self._cordoned)

    def budgets(self) -> list[Json]:
        """They count the pods that the step will create, so that they are right before those turn ready."""
        plan = self._plan
        if plan.planner.specs.suspended:
            return []
        replicas = [each for each in self._observed.replicas if each.live or each.broken]
        deployments = [each for each in self._observed.of_kind("Deployment") if not kube.is_terminating(each)]
        gateways = {kube.label(each, names.REVISION) for each in deployments}
        if plan.actions.starts_revision:
            gateways.add(plan.desired.revision.id)
        return disruption_budgets.build(
            plan.desired.revision, [*replicas, *plan.actions.planned_replicas], gateways, self.released
        )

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
        """A Deployment replaces a pod only after it has gone, so it gets one more for each that must go."""
        declared = revision.pipeline.spec.gateway.replicas
        cordoned = sum(pod in self._cordoned_at for pod in self._gateway_pods(revision.id))
        return declared + min(cordoned, declared)

    def issues(self) -> Iterator[Issue]:
        """Yield one for each last ready replica that holds a drain and has nowhere to go."""
        reason = Reason.PROVISIONING if self._plan.actions.has_unpinned_pods else Reason.NO_ROOM
        for each in self._cordoned:
            if each.is_last and not each.has_replacement and each.deadline > self._now:
                yield Issue(
                    reason,
                    f"The pod {each.first.name} holds a drain of {each.first.node} until "
                    f"{kube.timestamp(each.deadline)} ({_SETTING}), because there is no capacity for its "
                    "replacement and no other replica is ready.",
                )

    def warning(self, pod: ObservedPod) -> str | None:
        """Return what to say as the pod is released, if its eviction will interrupt the service."""
        if pod not in self.released or not any(each.is_last and each.first is pod for each in self._cordoned):
            return None
        return (
            f"The pod {pod.name} may be evicted from {pod.node}, though no other replica is ready: it has "
            f"held the drain for {self._timeout.total_seconds():.0f} s ({_SETTING})."
        )

    def _since(self, pod: ObservedPod) -> datetime:
        """An annotation that is missing, unreadable or in the future counts as now."""
        try:
            return min(self._now, datetime.fromisoformat(kube.annotation(pod.body, names.CORDONED_AT)))
        except (TypeError, ValueError):
            return self._now

    def _cordoned_stages(self) -> Iterator[CordonedReplica]:
        for replica in self._observed.replicas:
            cordoned = [pod for pod in replica.pods if pod in self._cordoned_at]
            if not cordoned or replica in self._plan.actions.delete:
                continue
            first = min(cordoned, key=self._cordoned_at.__getitem__)
            others = self._substitutes(replica)
            is_last = replica.ready and not any(each.ready for each in others)
            deadline = self._cordoned_at[first] + self._timeout
            yield CordonedReplica(replica.pods, first, deadline, is_last, bool(others))

    def _substitutes(self, replica: ObservedReplica) -> list[ObservedReplica]:
        """Return the role's replicas on usable nodes, in its own revision or one that is taking over."""
        desired = self._plan.desired.revision.id
        node_health = self._plan.node_health
        found = []
        for other in (*self._observed.replicas, *self._plan.actions.planned_replicas):
            takes_over = other.revision == desired and replica.revision != desired
            usable = other.live and other.placed and not node_health.must_move(other)
            if usable and (takes_over or other.owner == replica.owner):
                found.append(other)
        return found

    def _cordoned_gateways(self) -> Iterator[CordonedReplica]:
        for pod in self._observed.gateway_pods:
            if pod in self._cordoned_at:
                others = [each for each in self._gateway_pods(pod.revision) if each not in self._cordoned_at]
                is_last = pod.ready and not any(each.ready for each in others)
                is_coming = not others and not self._cannot_create_gateway(pod.revision)
                has_replacement = is_coming or any(each.unschedulable is None for each in others)
                deadline = self._cordoned_at[pod] + self._timeout
                yield CordonedReplica([pod], pod, deadline, is_last, has_replacement)

    def _cannot_create_gateway(self, revision: str) -> bool:
        """Whether the API server rejects its Deployment's further pod, as it does when a quota is full."""
        deployments = self._observed.of_kind("Deployment", revision)
        return any(kube.condition(each, "ReplicaFailure").get("status") == "True" for each in deployments)

    def _gateway_pods(self, revision: str) -> list[ObservedPod]:
        return [pod for pod in self._observed.gateway_pods if pod.live and pod.revision == revision]
