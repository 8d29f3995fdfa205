"""Reads the scheduler's queue, and its reservations, from the status of the pipelines."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import QueueStatus
from omnistage_operator import kube
from omnistage_operator.capacity import priorities
from omnistage_operator.capacity.priorities import PriorityClass
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.status import scheduling


class QueueEntry(NamedTuple):
    """A pipeline that has replicas in the queue."""

    body: Json
    priority: int | None
    """None if its PriorityClass is not known."""
    status: QueueStatus
    since: datetime
    reservations: list[Reservation]

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace", "default"))

    @property
    def name(self) -> str:
        return kube.name_of(self.body)


def in_queue_order(objects: Iterable[Json], classes: Mapping[str, PriorityClass]) -> list[QueueEntry]:
    """Return the OmniPipelines among `objects` that wait, by priority and then by age.

    The operator refreshes `status.queue.position` only now and then. So that position only breaks ties,
    unless `classes` is empty, as in a snapshot without PriorityClasses.
    """
    waiting = [_read(body, classes) for body in objects if _is_waiting(body)]
    waiting.sort(key=lambda pipeline: pipeline.status.position)
    if classes or all(pipeline.priority is not None for pipeline in waiting):
        waiting.sort(key=_rank)
    return waiting


def _is_waiting(body: Json) -> bool:
    is_live_pipeline = body["kind"] == "OmniPipeline" and not kube.is_terminating(body)
    return is_live_pipeline and bool(body.get("status", {}).get("queue"))


def _read(body: Json, classes: Mapping[str, PriorityClass]) -> QueueEntry:
    class_name = body["spec"].get("priorityClassName")
    is_known = not class_name or class_name in classes
    priority = priorities.find(classes, class_name).value if is_known else None
    status = QueueStatus.model_validate(body["status"]["queue"])
    since = datetime.strptime(status.since, "%Y-%m-%dT%H:%M:%S%z")
    return QueueEntry(body, priority, status, since, scheduling.recorded_reservations(status))


def _rank(pipeline: QueueEntry) -> tuple[int, str]:
    return -(pipeline.priority or 0), str(pipeline.body["metadata"].get("creationTimestamp", ""))
