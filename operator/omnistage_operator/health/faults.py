"""A cell fails as a whole, so every member looks broken. This finds the one at fault, and its last words."""

from collections.abc import Iterator
from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import observed, troubles
from omnistage_operator.health import diagnosis, refusals
from omnistage_operator.health.hazards import Hazards
from omnistage_operator.observed import Pod, Replica
from omnistage_operator.troubles import Trouble

# Exits that may only follow from another member's, with the surest last.
_ECHOES: dict[int | None, int] = {wiring.EXIT_STOPPED_EARLY: 1, wiring.EXIT_CELL_BROKEN: 2}


class Fault(NamedTuple):
    """The failure of one member of a cell."""

    pod: Pod
    trouble: Trouble
    time: str | None = None
    exit_code: int | None = None
    """None if the pod itself, or its node, is gone."""
    log: str = ""


def likeliest(cell: Replica, hazards: Hazards) -> Fault | None:
    """An exit no longer counts once its container has passed the start-up probe again."""
    exits = [_exit(pod, ending) for pod in cell.pods if (ending := diagnosis.last_ending(_unstarted(pod)))]
    exits.sort(key=lambda fault: (_ECHOES.get(fault.exit_code, 0), fault.time or ""))
    return next(iter([*_from_outside(cell, hazards), *exits]), None)


def is_gathering(cell: Replica) -> bool:
    """Whether a member is still on its first start. In a cell that had formed, it would have exited too."""
    return any(each and not diagnosis.last_ending(each) for each in map(_unstarted, cell.pods))


def _unstarted(pod: Pod) -> Json:
    stages = (each for each in pod.status.get("containerStatuses", []) if each["name"] == "stage")
    return next((each for each in stages if not (each.get("started") or each["ready"])), {})


def _exit(pod: Pod, ending: Json) -> Fault:
    cause, marked, log = ending.get("message", "").partition(wiring.LOG_MARK)
    trouble = diagnosis.of_ending(pod, "stage", ending)
    # The record outlives the pod.
    trouble = trouble._replace(message=troubles.without_log_command(trouble.message))
    return Fault(
        pod, trouble, ending.get("finishedAt"), ending["exitCode"], troubles.masked(log if marked else cause)
    )


def _from_outside(cell: Replica, hazards: Hazards) -> Iterator[Fault]:
    for pod in cell.pods:
        if hazards.is_down(pod):
            yield Fault(pod, Trouble(Reason.NODE_LOST, f"The node of the pod {pod.name} is not ready."))
        elif pod.leaving:
            why = observed.condition(pod.body, "DisruptionTarget").get("message")
            said = f" {troubles.quote(why)}" if why else ""
            yield Fault(pod, Trouble(Reason.POD_DELETED, f"The pod {pod.name} was deleted.{said}"))
        elif pod.ended:
            said = troubles.quote(refusals.complaint(pod))
            yield Fault(pod, Trouble(Reason.POD_FAILED, f"The pod {pod.name} has ended. {said}"))
