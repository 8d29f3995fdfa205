"""The scheduler and the kubelet have the last word. A node that refused a stage is avoided for a while."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api.status import Refusal
from omnistage_operator import troubles
from omnistage_operator.observed import Pod

# Longer than the scheduler's longest wait between two tries at one pod, which is 10 s.
PATIENCE = timedelta(seconds=15)
AVOIDANCE = timedelta(minutes=2)

_MAX_KEPT = 200


class Verdict(NamedTuple):
    refused: list[Pod]
    refusals: list[Refusal]
    stuck_since: dict[str, datetime]
    """By uid, when each pod was first seen to be unschedulable. Losing this only restarts the wait."""


def review(
    pods: Sequence[Pod], earlier: Sequence[Refusal], stuck_since: Mapping[str, datetime], now: datetime
) -> Verdict:
    # A pod may have been pinned to a node on which its forerunner is still draining.
    emptying = {pod.node for pod in pods if pod.leaving}
    stuck = {
        pod.uid: stuck_since.get(pod.uid, now)
        for pod in pods
        if pod.live and pod.unschedulable is not None and pod.node not in emptying
    }
    refused = [
        pod for pod in pods if (pod.ended and not pod.leaving) or now - stuck.get(pod.uid, now) >= PATIENCE
    ]
    kept = [refusal for refusal in earlier if datetime.fromisoformat(refusal.until) > now]
    if refused:
        # All are renewed, or in a large cluster the first nodes would come round again before the last.
        said = {(each.stage, each.node): each.message for each in kept}
        said |= {(pod.stage, pod.node): troubles.quote(_complaint(pod)) for pod in refused}
        until = timestamp(now + AVOIDANCE)
        kept = [Refusal(stage=s, node=node, message=text, until=until) for (s, node), text in said.items()]
    return Verdict(refused, kept[-_MAX_KEPT:], stuck)


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _complaint(pod: Pod) -> str:
    if pod.ended:
        return f"{pod.status.get('reason', 'Ended')}: {pod.status.get('message', 'the pod has stopped')}"
    # What follows the verdict is about the scheduler's own ways to make room.
    return re.split(" preemption:| no new claims", pod.unschedulable or "")[0]
