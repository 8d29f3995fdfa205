"""Node rejections: pods that kube-scheduler or a kubelet did not accept on the node that placement chose.

Such a pod is replaced, and placement avoids that node for the pod's stage for a while.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api.v1alpha1.status import NodeRejection
from omnistage_operator import issues
from omnistage_operator.kube import timestamp
from omnistage_operator.observed import ObservedPod, ObservedReplica

# Longer than kube-scheduler's longest backoff between two attempts for one pod, which is 10 s.
UNSCHEDULABLE_TIMEOUT = timedelta(seconds=15)
AVOID_NODE_FOR = timedelta(minutes=2)

_MAX_REJECTIONS = 200
_PREEMPTED = "Preempted: "
_VOLCANO_MODE = (
    "This Ascend device plugin serves only pods that Volcano has scheduled. Start it with -volcanoType=false."
)


class RejectionReview(NamedTuple):
    """The replicas that their nodes have rejected, and the nodes to avoid."""

    rejected: dict[ObservedReplica, ObservedPod]
    """Each rejected replica, with one of its pods that was rejected."""
    rejections: list[NodeRejection]
    """The entries for the pipeline's status."""
    unschedulable_since: dict[str, datetime]
    """By uid, when each pod was first seen to be unschedulable. If the operator restarts and loses these
    times, the wait only starts again."""

    @property
    def by_stage_and_node(self) -> dict[tuple[str, str], str]:
        """The message of each rejection, in the form that placement takes."""
        return {(rejection.stage, rejection.node): rejection.message for rejection in self.rejections}


class _PlacedPod(NamedTuple):
    pod: ObservedPod
    replica: ObservedReplica
    stage: str
    """The name of the unit that it was placed with."""


def review(
    replicas: Sequence[ObservedReplica],
    earlier: Sequence[NodeRejection],
    unschedulable_since: Mapping[str, datetime],
    now: datetime,
) -> RejectionReview:
    """Return the current rejections. `earlier` and `unschedulable_since` come from the previous review."""
    placed = [
        _PlacedPod(pod, replica, part.stage)
        for replica in replicas
        for part in replica.parts
        for pod in part.pods
        if pod.node
    ]
    # A pod may have been pinned to a node on which the pod that it replaces is still terminating.
    nodes_freeing_capacity = {pod.node for pod, _, _ in placed if pod.is_draining(now)}
    still_unschedulable = {
        pod.uid: unschedulable_since.get(pod.uid, now)
        for pod, _, _ in placed
        if pod.live and pod.unschedulable is not None and pod.node not in nodes_freeing_capacity
    }
    # A replica's pods that were placed as one unit count as one rejection.
    rejected: dict[tuple[ObservedReplica, str], ObservedPod] = {}
    for pod, replica, stage in placed:
        has_timed_out = now - still_unschedulable.get(pod.uid, now) >= UNSCHEDULABLE_TIMEOUT
        if has_timed_out or (pod.ended and not pod.terminating):
            rejected[replica, stage] = pod

    until = timestamp(now + AVOID_NODE_FOR)
    rejections = {
        (rejection.stage, rejection.node): rejection
        for rejection in earlier
        if datetime.fromisoformat(rejection.until) > now
    }
    if rejected:
        # All rejections are renewed. Otherwise, in a large cluster, the first one would expire before the
        # last node is tried.
        for key, rejection in rejections.items():
            rejections[key] = rejection.model_copy(update={"until": max(until, rejection.until)})
    for (_, stage), pod in rejected.items():
        message = issues.quote(rejection_message(pod))
        rejections[stage, pod.node] = NodeRejection(stage=stage, node=pod.node, message=message, until=until)
    # A preemptor has no node until its victim has gone, so the victim's devices look free meanwhile.
    for pod, _, stage in placed:
        if pod.preemption is not None and pod.is_draining(now) and (stage, pod.node) not in rejections:
            message = issues.quote(_PREEMPTED + pod.preemption)
            rejections[stage, pod.node] = NodeRejection(
                stage=stage, node=pod.node, message=message, until=until
            )

    return RejectionReview(
        rejected={replica: pod for (replica, _), pod in rejected.items()},
        rejections=list(rejections.values())[-_MAX_REJECTIONS:],
        unschedulable_since=still_unschedulable,
    )


def is_preemption(message: str) -> bool:
    """Return whether a rejection with this message records a preemption."""
    return message.startswith(_PREEMPTED)


def rejection_message(pod: ObservedPod) -> str:
    """Return why the kubelet or kube-scheduler rejected the pod."""
    if pod.ended:
        message = f"{pod.status.get('reason', 'Ended')}: {pod.status.get('message', 'the pod has stopped')}"
        if pod.platform == "npu" and "not get valid pod" in message:
            return f"{message.rstrip('.')}. {_VOLCANO_MODE}"
        return message
    # The rest of kube-scheduler's message is about its own attempts to free capacity.
    return re.split(" preemption:| no new claims", pod.unschedulable or "")[0]
