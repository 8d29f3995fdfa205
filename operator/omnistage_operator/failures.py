"""A cell fails as a whole. This finds the member at fault, keeps its last words, and times the replacement.

A failure is written to the status in one pass, and its cell is deleted in a later one, so the evidence
outlives the pods even if the operator is killed in between.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_api.status import Failure, Reason
from omnistage_operator import diagnosis, observed, refusals, troubles
from omnistage_operator.inventory import Inventory
from omnistage_operator.observed import Pod, Replica
from omnistage_operator.troubles import Trouble

# The seconds that a failed cell is left in place, by the number of failures shortly before.
_BACKOFF = (0, 10, 40, 120, 300)
_SHORTLY = timedelta(hours=1)
# The kubelet of the member at fault may report later than the others'.
PATIENCE = timedelta(seconds=10)
# A cell that is made later than this after a failure is not taken for the replacement.
_SUCCESSION = timedelta(minutes=5)
_MAX_LOG = 2000


class Verdict(NamedTuple):
    failures: list[Failure]
    doomed: dict[Replica, str]
    troubles: list[Trouble]
    waiting: bool
    """Whether the mere passing of time will change it."""


class _Fault(NamedTuple):
    pod: Pod
    trouble: Trouble
    time: str | None = None
    exit_code: int | None = None
    log: str = ""


def review(
    cells: Sequence[Replica], earlier: Sequence[Failure], room: Inventory, generation: int, now: datetime
) -> Verdict:
    recorded = {failure.uid: failure for failure in earlier}
    failures, doomed, waiting = dict(recorded), {}, False
    for cell in cells:
        if not (cell.live or cell.broken) or not (faults := _faults(cell, room)):
            continue
        fault, known = faults[0], recorded.get(cell.pods[0].uid)
        if _awaits_culprit(fault, now) and not known:
            waiting = True
        elif not known:
            failures[cell.pods[0].uid] = _failure(
                cell, fault, _due(cell, fault, earlier, now), generation, now
            )
        elif known.replace_at and datetime.fromisoformat(known.replace_at) <= now:
            doomed[cell] = f"its cell failed with the pod {known.pod}"
        else:
            waiting |= bool(known.replace_at)
        if known and fault.time and fault.time > known.time and fault.exit_code != wiring.EXIT_CELL_BROKEN:
            failures[known.uid] = _failure(cell, fault, known.replace_at, generation, now)
    kept = list(failures.values())[-len(_BACKOFF) :]
    return Verdict(kept, doomed, list(_unmended(cells, kept, generation)), waiting)


def _faults(cell: Replica, room: Inventory) -> list[_Fault]:
    """The likeliest cause comes first. Exits no longer count once the members have formed a cell again."""
    exits = [_exit(pod, ending) for pod in cell.pods if (ending := _ending(pod))]
    exits.sort(key=lambda fault: fault.time or "", reverse=True)
    formed = min(observed.condition(pod.body, "Ready").get("lastTransitionTime") or "" for pod in cell.pods)
    if cell.ready and exits and formed > (exits[0].time or formed):
        exits = []
    own = [fault for fault in exits if fault.exit_code != wiring.EXIT_CELL_BROKEN]
    return [*_from_outside(cell, room), *own, *exits]


def _ending(pod: Pod) -> Json | None:
    containers = (each for each in pod.status.get("containerStatuses", []) if each["name"] == "stage")
    return next(map(diagnosis.last_ending, containers), None)


def _exit(pod: Pod, ending: Json) -> _Fault:
    cause, marked, log = ending.get("message", "").partition(wiring.LOG_MARK)
    trouble = diagnosis.of_ending(pod, "stage", ending)
    return _Fault(pod, trouble, ending.get("finishedAt"), ending["exitCode"], log if marked else cause)


def _from_outside(cell: Replica, room: Inventory) -> Iterator[_Fault]:
    for pod in cell.pods:
        node = room.nodes.get(pod.node)
        if node and not node.ready:
            yield _Fault(pod, Trouble(Reason.NODE_LOST, f"The node of the pod {pod.name} is not ready."))
        elif pod.leaving:
            yield _Fault(pod, Trouble(Reason.POD_DELETED, f"The pod {pod.name} was deleted."))
        elif pod.ended:
            said = troubles.quote(refusals.complaint(pod))
            yield _Fault(pod, Trouble(Reason.POD_FAILED, f"The pod {pod.name} has ended. {said}"))


def _awaits_culprit(fault: _Fault, now: datetime) -> bool:
    innocent = fault.exit_code == wiring.EXIT_CELL_BROKEN
    return innocent and fault.time is not None and now - datetime.fromisoformat(fault.time) < PATIENCE


def _due(cell: Replica, fault: _Fault, earlier: Sequence[Failure], now: datetime) -> str | None:
    """A lone pod is restarted by its kubelet, which keeps what it has downloaded."""
    if fault.exit_code is None:
        return refusals.timestamp(now)
    if len(cell.pods) == 1:
        return None
    crashes = [each for each in earlier if each.exit_code is not None]
    recent = sum(now - datetime.fromisoformat(each.time) < _SHORTLY for each in crashes)
    return refusals.timestamp(now + timedelta(seconds=_BACKOFF[min(recent, len(_BACKOFF) - 1)]))


def _failure(cell: Replica, fault: _Fault, due: str | None, generation: int, now: datetime) -> Failure:
    return Failure(
        cell=cell.name,
        uid=cell.pods[0].uid,
        pod=fault.pod.name,
        stage=fault.pod.stage,
        node=fault.pod.node,
        reason=fault.trouble.reason,
        exit_code=fault.exit_code,
        message=fault.trouble.message,
        log=fault.log[-_MAX_LOG:],
        time=fault.time or refusals.timestamp(now),
        replace_at=due,
        observed_generation=generation,
    )


def _unmended(cells: Sequence[Replica], failures: Sequence[Failure], generation: int) -> Iterator[Trouble]:
    """The last failure stands while its cell is down, and then while the one in its place starts."""
    for last in failures[-1:]:
        since = datetime.fromisoformat(last.replace_at or last.time)
        for head in (cell.pods[0] for cell in cells if cell.pods and not cell.ready):
            created = datetime.fromisoformat(head.body["metadata"]["creationTimestamp"])
            successor = last.observed_generation == generation and since <= created < since + _SUCCESSION
            if successor or head.uid == last.uid:
                yield Trouble(Reason(last.reason), last.message)
                return
