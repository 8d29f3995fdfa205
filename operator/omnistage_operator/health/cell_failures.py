"""Records the failures of cells, and decides whether and when a failed cell's pods are replaced.

A failure is written to the status in one reconcile, and its cell is deleted in a later one. So the record
remains after the pods are gone, even if the operator is killed in between.
"""

from collections.abc import Mapping, Sequence, Set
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

# For how many seconds a failed cell is left in place, by the number of failures within `_BACKOFF_WINDOW`.
_BACKOFF_SECONDS = (0, 10, 40, 120, 300)
_BACKOFF_WINDOW = timedelta(hours=1)
REPORT_TIMEOUT = timedelta(seconds=10)
"""How long to wait for the other members' exits, because their kubelets do not all report at once."""
# A member that exits because another has failed does so within this time.
_CONSEQUENCE_WINDOW = timedelta(minutes=2)
# A new cell counts as the replacement of a failed cell only if it is created within this time after the
# failed cell's `replace_at`.
_REPLACEMENT_WINDOW = timedelta(minutes=5)
# New pods would exit with these codes too, and would lose what the old pods have downloaded.
_EXITS_NOT_FIXED_BY_REPLACING = (wiring.EXIT_NO_MODEL, wiring.EXIT_WRONG_IMAGE, wiring.EXIT_STOPPED_EARLY)
_MAX_RECORDS = 5
_MAX_LOG_LENGTH = 2000


class CellFailureReview(NamedTuple):
    """What one reconcile records and does about failed cells."""

    failures: list[CellFailure]
    """The records for `status.failures`, the oldest first."""
    to_delete: dict[ObservedReplica, str]
    """The cells that are due to be replaced, each with the reason."""
    issues: list[Issue]
    needs_requeue: bool
    """Whether the review will change with time alone."""


class CellFailureReviewer:
    """Compares a pipeline's cells with the failures that its status has recorded."""

    def __init__(
        self,
        desired_states: Sequence[DesiredState],
        generation: int,
        observed: ObservedState,
        node_health: NodeHealth,
    ) -> None:
        """`desired_states` are those of all the revisions for which pods can be built."""
        self._generation = generation
        self._node_health = node_health
        self._now = node_health.now
        runs_cells = {
            desired.revision.id: desired.revision.resolved.runtime.runs_cells for desired in desired_states
        }
        self._buildable_revisions = runs_cells.keys()
        # A revision whose spec is not known is assumed to run cells if any known one does.
        any_runs_cells = any(runs_cells.values())
        self._cells = [
            replica
            for replica in observed.replicas
            if runs_cells.get(replica.revision, any_runs_cells)
            and not all(pod.terminating for pod in replica.pods)
        ]

    def review(self, earlier: Sequence[CellFailure]) -> CellFailureReview:
        """Return the review, given the records in the pipeline's status."""
        causes = {}
        for cell in self._cells:
            if cause := root_cause.find(cell, self._node_health):
                causes[cell] = cause
        records = self._cancel_needless_replacements(earlier, causes)
        latest_records = {record.uid: record for record in records}
        to_delete = {}
        needs_requeue = False
        for cell, cause in causes.items():
            latest_record = latest_records.get(_head_uid(cell))
            if latest_record and latest_record.replace_at:
                needs_requeue = True
                is_due = datetime.fromisoformat(latest_record.replace_at) <= self._now
                # The rollout deletes a cell on a lost node, and only once its replacement has been placed.
                if is_due and cause.issue.reason != Reason.NODE_LOST:
                    to_delete[cell] = f"its cell failed with the pod {latest_record.pod}"
            if latest_record and not _is_new_failure(cause, latest_record):
                continue
            if self._awaits_reports(cell, cause):
                needs_requeue = True
                continue
            times = (
                self._replacement_time(cell, cause, earlier),
                latest_record.replace_at if latest_record else None,
            )
            records.append(self._record(cell, cause, replace_at=min(filter(None, times), default=None)))
            # The record of a cell's later exit replaces the record of its earlier exit.
            if latest_record and latest_record.exit_code is not None and cause.exit_code is not None:
                records.remove(latest_record)
        failed_uids = {_head_uid(cell) for cell in causes}
        return CellFailureReview(
            failures=_trim(records, failed_uids),
            to_delete=to_delete,
            issues=self._current_issues(records, failed_uids),
            needs_requeue=needs_requeue,
        )

    def _cancel_needless_replacements(
        self, records: Sequence[CellFailure], causes: Mapping[ObservedReplica, MemberFailure]
    ) -> list[CellFailure]:
        """Return the records, with no `replace_at` for a cell that has recovered or cannot be replaced."""
        staying = {
            _head_uid(cell)
            for cell in self._cells
            if cell not in causes or not self._is_replaceable(cell, causes[cell])
        }
        return [
            record.model_copy(update={"replace_at": None}) if record.uid in staying else record
            for record in records
        ]

    def _is_replaceable(self, cell: ObservedReplica, cause: MemberFailure) -> bool:
        """Return whether the operator can replace the failed cell.

        If a container has exited in a revision that gets no new pods, only the kubelet can restart it.
        """
        return cause.exit_code is None or cell.revision in self._buildable_revisions

    def _awaits_reports(self, cell: ObservedReplica, cause: MemberFailure) -> bool:
        """Return whether it is too early to record the failure, as the true cause may yet be reported."""
        if cause.issue.reason == Reason.NODE_LOST:
            return not self._node_health.has_lost(cell)
        is_uncertain = cause.exit_code == wiring.EXIT_CELL_BROKEN or root_cause.is_forming(cell)
        if not is_uncertain or cause.time is None:
            return False
        return self._now - datetime.fromisoformat(cause.time) < REPORT_TIMEOUT

    def _replacement_time(
        self, cell: ObservedReplica, cause: MemberFailure, earlier: Sequence[CellFailure]
    ) -> str | None:
        """Return when to replace the cell, or None to let the kubelets restart it and keep its downloads."""
        if cause.exit_code is None:
            return kube.timestamp(self._now)
        if (
            len(cell.pods) == 1
            or cause.exit_code in _EXITS_NOT_FIXED_BY_REPLACING
            or root_cause.is_forming(cell)
            or not self._is_replaceable(cell, cause)
        ):
            return None
        recent_exits = sum(
            record.exit_code is not None
            and record.observed_generation == self._generation
            and self._now - datetime.fromisoformat(record.time) < _BACKOFF_WINDOW
            for record in earlier
        )
        backoff = _BACKOFF_SECONDS[min(recent_exits, len(_BACKOFF_SECONDS) - 1)]
        return kube.timestamp(self._now + timedelta(seconds=backoff))

    def _record(self, cell: ObservedReplica, cause: MemberFailure, replace_at: str | None) -> CellFailure:
        return CellFailure(
            cell=cell.name,
            uid=_head_uid(cell),
            pod=cause.pod.name,
            stage=cause.pod.stage,
            node=cause.pod.node,
            reason=cause.issue.reason,
            exit_code=cause.exit_code,
            message=cause.issue.message,
            log=cause.log[-_MAX_LOG_LENGTH:],
            time=cause.time or kube.timestamp(self._now),
            replace_at=replace_at,
            observed_generation=self._generation,
        )

    def _current_issues(self, records: Sequence[CellFailure], failed_uids: Set[str]) -> list[Issue]:
        """Return the last failure while its cell is down, and then while the cell's replacement starts."""
        if not records:
            return []
        last = records[-1]
        starting = (cell for cell in self._cells if not cell.ready)
        if last.uid in failed_uids or any(self._is_replacement(cell, last) for cell in starting):
            return [Issue(Reason(last.reason), last.message)]
        return []

    def _is_replacement(self, cell: ObservedReplica, record: CellFailure) -> bool:
        if not record.replace_at or record.observed_generation != self._generation:
            return False
        delay = cell.created - datetime.fromisoformat(record.replace_at)
        return timedelta() <= delay < _REPLACEMENT_WINDOW


def _head_uid(cell: ObservedReplica) -> str:
    """Return the uid of the cell's head, which identifies the cell in a record."""
    return cell.pods[0].uid


def _is_new_failure(cause: MemberFailure, latest_record: CellFailure) -> bool:
    """Return whether the cause says something that the cell's latest record does not."""
    if cause.exit_code is None:
        return latest_record.exit_code is not None or not latest_record.replace_at
    later_by = datetime.fromisoformat(cause.time or latest_record.time) - datetime.fromisoformat(
        latest_record.time
    )
    if cause.exit_code == wiring.EXIT_CELL_BROKEN:
        return later_by > _CONSEQUENCE_WINDOW
    return later_by > timedelta() or latest_record.exit_code == wiring.EXIT_CELL_BROKEN


def _trim(records: Sequence[CellFailure], failed_uids: Set[str]) -> list[CellFailure]:
    """Return the newest records, and the latest record of each cell that is still down.

    Without its record, such a cell's failure would look new to the next reconcile. A record that is kept only
    for this reason has its log removed.
    """
    needed = {record.uid: record for record in records if record.uid in failed_uids}.values()
    older = [record.model_copy(update={"log": ""}) for record in records[:-_MAX_RECORDS] if record in needed]
    return [*older, *records[-_MAX_RECORDS:]]
