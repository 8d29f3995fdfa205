"""A cell fails as a whole, so every member looks broken. This finds the one at fault, and its last words."""

from collections.abc import Iterator
from typing import NamedTuple

from omnistage_api import Json, secret_patterns, wiring
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube
from omnistage_operator.health import diagnosis, node_rejections
from omnistage_operator.health.node_health import NodeHealth
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedPod, ObservedReplica

# Exits that may only follow from another member's, with the surest last.
_ECHOES: dict[int | None, int] = {wiring.EXIT_STOPPED_EARLY: 1, wiring.EXIT_CELL_BROKEN: 2}


class MemberFailure(NamedTuple):
    """The failure of one member of a cell."""

    pod: ObservedPod
    issue: Issue
    time: str | None = None
    exit_code: int | None = None
    """None if the pod itself, or its node, is gone."""
    log: str = ""


def find(cell: ObservedReplica, node_health: NodeHealth) -> MemberFailure | None:
    """An exit no longer counts once its container has passed the start-up probe again."""
    exits = [
        _exit(pod, ending) for pod in cell.pods if (ending := diagnosis.last_termination(_unstarted(pod)))
    ]
    exits.sort(key=lambda fault: (_ECHOES.get(fault.exit_code, 0), fault.time or ""))
    return next(iter([*_from_outside(cell, node_health), *exits]), None)


def is_forming(cell: ObservedReplica) -> bool:
    """Whether a member is still on its first start. In a cell that had formed, it would have exited too."""
    return any(each and not diagnosis.last_termination(each) for each in map(_unstarted, cell.pods))


def _unstarted(pod: ObservedPod) -> Json:
    stages = (each for each in pod.status.get("containerStatuses", []) if each["name"] == "stage")
    return next((each for each in stages if not (each.get("started") or each["ready"])), {})


def _exit(pod: ObservedPod, ending: Json) -> MemberFailure:
    cause, marked, log = ending.get("message", "").partition(wiring.LOG_MARK)
    issue = diagnosis.termination_issue(pod, "stage", ending)
    # The record outlives the pod.
    issue = issue._replace(message=issues.without_log_command(issue.message))
    return MemberFailure(
        pod,
        issue,
        ending.get("finishedAt"),
        ending["exitCode"],
        secret_patterns.mask_text(log if marked else cause),
    )


def _from_outside(cell: ObservedReplica, node_health: NodeHealth) -> Iterator[MemberFailure]:
    for pod in cell.pods:
        if node_health.is_down(pod):
            yield MemberFailure(pod, Issue(Reason.NODE_LOST, f"The node of the pod {pod.name} is not ready."))
        elif pod.terminating:
            why = kube.condition(pod.body, "DisruptionTarget").get("message")
            said = f" {issues.quote(why)}" if why else ""
            yield MemberFailure(pod, Issue(Reason.POD_DELETED, f"The pod {pod.name} was deleted.{said}"))
        elif pod.ended:
            said = issues.quote(node_rejections.rejection_message(pod))
            yield MemberFailure(pod, Issue(Reason.POD_FAILED, f"The pod {pod.name} has ended. {said}"))
