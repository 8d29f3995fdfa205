"""The scheduler and the kubelet have the last word. A node that refused a stage is avoided for a while."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api.v1alpha1.status import NodeRejection
from omnistage_operator import issues
from omnistage_operator.kube import timestamp
from omnistage_operator.observed import ObservedPod, ObservedReplica

# Longer than the scheduler's longest wait between two tries at one pod, which is 10 s.
UNSCHEDULABLE_TIMEOUT = timedelta(seconds=15)
AVOID_NODE_FOR = timedelta(minutes=2)

_MAX_KEPT = 200
_PREEMPTED = "Preempted: "
_VOLCANO_MODE = (
    "This Ascend device plugin serves only pods that Volcano has scheduled. Start it with -volcanoType=false."
)


class RejectionReview(NamedTuple):
    """The replicas that their nodes have refused, and the nodes to avoid."""

    rejected: dict[ObservedReplica, ObservedPod]
    """Each with a pod of it that was refused."""
    rejections: list[NodeRejection]
    unschedulable_since: dict[str, datetime]
    """By uid, when each pod was first seen to be unschedulable. Losing this only restarts the wait."""

    @property
    def by_stage_and_node(self) -> dict[tuple[str, str], str]:
        return {(each.stage, each.node): each.message for each in self.rejections}


def review(
    replicas: Sequence[ObservedReplica],
    earlier: Sequence[NodeRejection],
    unschedulable_since: Mapping[str, datetime],
    now: datetime,
) -> RejectionReview:
    parts = [(replica, part) for replica in replicas for part in replica.parts]
    pods = {pod: (replica, part.stage) for replica, part in parts for pod in part.pods if pod.node}
    # A pod may have been pinned to a node on which its forerunner is still draining.
    emptying = {pod.node for pod in pods if pod.is_draining(now)}
    stuck = {
        pod.uid: unschedulable_since.get(pod.uid, now)
        for pod in pods
        if pod.live and pod.unschedulable is not None and pod.node not in emptying
    }
    refused = {
        place: pod
        for pod, place in pods.items()
        if (pod.ended and not pod.terminating) or now - stuck.get(pod.uid, now) >= UNSCHEDULABLE_TIMEOUT
    }
    kept = [refusal for refusal in earlier if datetime.fromisoformat(refusal.until) > now]
    if refused:
        # All are renewed, or in a large cluster the first nodes would come round again before the last.
        until = timestamp(now + AVOID_NODE_FOR)
        said = {
            (each.stage, each.node): each.model_copy(update={"until": max(until, each.until)})
            for each in kept
        }
        for (_, stage), pod in refused.items():
            message = issues.quote(rejection_message(pod))
            said[stage, pod.node] = NodeRejection(stage=stage, node=pod.node, message=message, until=until)
        kept = list(said.values())
    # The preemptor has no node until its victim has gone, so the victim's devices look free meanwhile.
    for pod, (_, stage) in pods.items():
        is_known = any((each.stage, each.node) == (stage, pod.node) for each in kept)
        if pod.preemption is not None and pod.is_draining(now) and not is_known:
            message = issues.quote(_PREEMPTED + pod.preemption)
            kept.append(
                NodeRejection(
                    stage=stage, node=pod.node, message=message, until=timestamp(now + AVOID_NODE_FOR)
                )
            )
    pods_by_replica = {replica: pod for (replica, _), pod in refused.items()}
    return RejectionReview(pods_by_replica, kept[-_MAX_KEPT:], stuck)


def is_preemption(message: str) -> bool:
    """Return whether a refusal with this message records a preemption."""
    return message.startswith(_PREEMPTED)


def rejection_message(pod: ObservedPod) -> str:
    """Return what the kubelet or the scheduler has against the pod."""
    if pod.ended:
        said = f"{pod.status.get('reason', 'Ended')}: {pod.status.get('message', 'the pod has stopped')}"
        if pod.platform == "npu" and "not get valid pod" in said:
            return f"{said.rstrip('.')}. {_VOLCANO_MODE}"
        return said
    # What follows the verdict is about the scheduler's own ways to make room.
    return re.split(" preemption:| no new claims", pod.unschedulable or "")[0]
