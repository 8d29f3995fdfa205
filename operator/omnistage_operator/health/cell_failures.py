"""Keeps the record of cells that failed, and says whether and when their pods are replaced.

An exit is written to the status in one pass, and its cell is deleted in a later one, so the evidence outlives
the pods even if the operator is killed in between.
"""

from collections.abc import Iterator, Sequence, Set
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_api.v1alpha1.status import CellFailure, Reason
from omnistage_operator import kube
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.health import root_cause
from omnistage_operator.health.node_health import NodeHealth
from omnistage_operator.health.root_cause import MemberFailure
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedReplica, ObservedState

# The seconds that a failed cell is left in place, by the number of failures shortly before.
_BACKOFF = (0, 10, 40, 120, 300)
_SHORTLY = timedelta(hours=1)
# The members' kubelets do not all report at once.
REPORT_TIMEOUT = timedelta(seconds=10)
# A member that exits for another's sake does so within this time.
_AFTERMATH = timedelta(minutes=2)
# A cell that is made later than this after a failure is not taken for the replacement.
_SUCCESSION = timedelta(minutes=5)
# New pods would cure none of these, and would lose what the old ones have downloaded.
_INCURABLE = (wiring.EXIT_NO_MODEL, wiring.EXIT_WRONG_IMAGE, wiring.EXIT_STOPPED_EARLY)
_KEPT = 5
_MAX_LOG = 2000

_when = datetime.fromisoformat


class CellFailureReview(NamedTuple):
    failures: list[CellFailure]
    to_delete: dict[ObservedReplica, str]
    issues: list[Issue]
    needs_requeue: bool
    """Whether the mere passing of time will change it."""


class CellFailureReviewer:
    def __init__(
        self, goals: Sequence[DesiredState], generation: int, observed: ObservedState, node_health: NodeHealth
    ) -> None:
        """The `goals` are all those for which pods can be built."""
        self._generation, self._node_health, self._now = generation, node_health, node_health.now
        in_cells = {desired.revision.id: desired.revision.resolved.runtime.runs_cells for desired in goals}
        cells = (each for each in observed.replicas if in_cells.get(each.revision, any(in_cells.values())))
        self._cells = [each for each in cells if not all(pod.terminating for pod in each.pods)]
        self._renewable = in_cells.keys()

    def review(self, earlier: Sequence[CellFailure]) -> CellFailureReview:
        found = {cell: fault for cell in self._cells if (fault := root_cause.find(cell, self._node_health))}
        down = {cell.pods[0].uid for cell in found}
        spared = {cell.pods[0].uid for cell in self._cells if not self._is_replaceable(cell, found.get(cell))}
        failures = [f.model_copy(update={"replace_at": None}) if f.uid in spared else f for f in earlier]
        latest, doomed, waiting = {failure.uid: failure for failure in failures}, {}, False
        for cell, fault in found.items():
            known = latest.get(cell.pods[0].uid)
            if known and known.replace_at:
                waiting = True
                # On a lost node it goes only once its successor has a place, which the rollout sees to.
                if _when(known.replace_at) <= self._now and fault.issue.reason != Reason.NODE_LOST:
                    doomed[cell] = f"its cell failed with the pod {known.pod}"
            if known and not _is_news(fault, known):
                continue
            if self._awaits_reports(cell, fault):
                waiting = True
                continue
            dues = (self._due(cell, fault, earlier), known.replace_at if known else None)
            failures.append(self._failure(cell, fault, min(filter(None, dues), default=None)))
            if known and None not in (known.exit_code, fault.exit_code):
                failures.remove(known)
        return CellFailureReview(
            _trimmed(failures, down), doomed, list(self._unmended(failures, down)), waiting
        )

    def _is_replaceable(self, cell: ObservedReplica, fault: MemberFailure | None) -> bool:
        """A retiring revision gets no new pods, so only their kubelets can bring its cells back."""
        return fault is not None and (fault.exit_code is None or cell.revision in self._renewable)

    def _awaits_reports(self, cell: ObservedReplica, fault: MemberFailure) -> bool:
        if fault.issue.reason == Reason.NODE_LOST:
            return not self._node_health.has_lost(cell)
        unsure = fault.exit_code == wiring.EXIT_CELL_BROKEN or root_cause.is_forming(cell)
        return unsure and fault.time is not None and self._now - _when(fault.time) < REPORT_TIMEOUT

    def _due(self, cell: ObservedReplica, fault: MemberFailure, earlier: Sequence[CellFailure]) -> str | None:
        """None leaves it to the kubelets, which keep what the pods have downloaded."""
        if fault.exit_code is None:
            return kube.timestamp(self._now)
        futile = len(cell.pods) == 1 or fault.exit_code in _INCURABLE or root_cause.is_forming(cell)
        if futile or not self._is_replaceable(cell, fault):
            return None
        exits = [f for f in earlier if f.exit_code is not None and f.observed_generation == self._generation]
        recent = sum(self._now - _when(each.time) < _SHORTLY for each in exits)
        return kube.timestamp(self._now + timedelta(seconds=_BACKOFF[min(recent, len(_BACKOFF) - 1)]))

    def _failure(self, cell: ObservedReplica, fault: MemberFailure, due: str | None) -> CellFailure:
        return CellFailure(
            cell=cell.name,
            uid=cell.pods[0].uid,
            pod=fault.pod.name,
            stage=fault.pod.stage,
            node=fault.pod.node,
            reason=fault.issue.reason,
            exit_code=fault.exit_code,
            message=fault.issue.message,
            log=fault.log[-_MAX_LOG:],
            time=fault.time or kube.timestamp(self._now),
            replace_at=due,
            observed_generation=self._generation,
        )

    def _unmended(self, failures: Sequence[CellFailure], down: Set[str]) -> Iterator[Issue]:
        """The last failure stands while its cell is down, and then while the one in its place starts."""
        for last in failures[-1:]:
            if last.uid in down or any(self._succeeds(cell, last) for cell in self._cells if not cell.ready):
                yield Issue(Reason(last.reason), last.message)

    def _succeeds(self, cell: ObservedReplica, failure: CellFailure) -> bool:
        if not failure.replace_at or failure.observed_generation != self._generation:
            return False
        later = cell.created - _when(failure.replace_at)
        return timedelta() <= later < _SUCCESSION


def _is_news(fault: MemberFailure, known: CellFailure) -> bool:
    if fault.exit_code is None:
        return known.exit_code is not None or not known.replace_at
    later = _when(fault.time or known.time) - _when(known.time)
    if fault.exit_code == wiring.EXIT_CELL_BROKEN:
        return later > _AFTERMATH
    return later > timedelta() or known.exit_code == wiring.EXIT_CELL_BROKEN


def _trimmed(failures: Sequence[CellFailure], down: Set[str]) -> list[CellFailure]:
    """A cell that is still down keeps its entry, or the next pass would take its failure for a new one."""
    standing = {each.uid: each for each in failures if each.uid in down}.values()
    older = [each.model_copy(update={"log": ""}) for each in failures[:-_KEPT] if each in standing]
    return [*older, *failures[-_KEPT:]]
