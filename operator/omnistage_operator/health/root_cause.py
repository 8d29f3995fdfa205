"""Finds the root cause of a cell's failure: the member that failed first, and its termination message.

A cell fails as a whole, so every member looks broken.
"""

from collections.abc import Iterator
from typing import NamedTuple

from omnistage_api import Json, secret_patterns, wiring
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube
from omnistage_operator.health import diagnosis, node_rejections
from omnistage_operator.health.node_health import NodeHealth
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedPod, ObservedReplica

# Exit codes that may be only a consequence of another member's failure. The higher the rank, the more likely
# it is that the exit is only a consequence.
_CONSEQUENCE_RANK: dict[int | None, int] = {wiring.EXIT_STOPPED_EARLY: 1, wiring.EXIT_CELL_BROKEN: 2}


class MemberFailure(NamedTuple):
    """The failure of one member of a cell."""

    pod: ObservedPod
    issue: Issue
    time: str | None = None
    exit_code: int | None = None
    """None if the pod itself, or its node, is gone."""
    log: str = ""


def find(cell: ObservedReplica, node_health: NodeHealth) -> MemberFailure | None:
    """Return the failure that brought the cell down, or None if no member has failed.

    A lost pod or node comes before any exit. An exit stops counting once its container has passed the
    startup probe again.
    """
    exits = []
    for pod in cell.pods:
        if termination := diagnosis.last_termination(_stage_if_not_started(pod)):
            exits.append(_exit_failure(pod, termination))
    exits.sort(key=lambda failure: (_CONSEQUENCE_RANK.get(failure.exit_code, 0), failure.time or ""))
    failures = [*_lost_members(cell, node_health), *exits]
    return failures[0] if failures else None


def is_forming(cell: ObservedReplica) -> bool:
    """Return whether a member is still on its first start.

    If the cell had been running before the failure, every member would have exited.
    """
    statuses = map(_stage_if_not_started, cell.pods)
    return any(status and not diagnosis.last_termination(status) for status in statuses)


def _stage_if_not_started(pod: ObservedPod) -> Json:
    """Return the status of the pod's stage container, or {} if that has passed its startup probe."""
    statuses: list[Json] = pod.status.get("containerStatuses", [])
    for status in statuses:
        if status["name"] == "stage" and not (status.get("started") or status["ready"]):
            return status
    return {}


def _exit_failure(pod: ObservedPod, termination: Json) -> MemberFailure:
    cause, mark, log = termination.get("message", "").partition(wiring.LOG_MARK)
    issue = diagnosis.termination_issue(pod, "stage", termination)
    return MemberFailure(
        pod=pod,
        # The record remains after the pod is gone, so it cannot refer to the pod's log.
        issue=issue._replace(message=issues.without_log_command(issue.message)),
        time=termination.get("finishedAt"),
        exit_code=termination["exitCode"],
        log=secret_patterns.mask_text(log if mark else cause),
    )


def _lost_members(cell: ObservedReplica, node_health: NodeHealth) -> Iterator[MemberFailure]:
    """Yield the members whose node is down, or whose pod has been deleted or has ended."""
    for pod in cell.pods:
        if node_health.is_down(pod):
            yield MemberFailure(pod, Issue(Reason.NODE_LOST, f"The node of the pod {pod.name} is not ready."))
        elif pod.terminating:
            disruption = kube.condition(pod.body, "DisruptionTarget").get("message")
            detail = f" {issues.quote(disruption)}" if disruption else ""
            yield MemberFailure(pod, Issue(Reason.POD_DELETED, f"The pod {pod.name} was deleted.{detail}"))
        elif pod.ended:
            detail = issues.quote(node_rejections.rejection_message(pod))
            yield MemberFailure(pod, Issue(Reason.POD_FAILED, f"The pod {pod.name} has ended. {detail}"))
