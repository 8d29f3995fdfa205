"""The capacity that the scheduler has given to pipelines, and that no pod uses yet.

A reservation ends when its pod is created, because the capacity cache counts the pod from then on. A new
leader starts with none, and makes them again from what it observes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.rollout.actions import Actions


@dataclass
class _PipelineReservations:
    planned: list[Reservation] = field(default_factory=list)
    """For the pods of its latest plan that do not exist yet."""
    deferred: list[Reservation] = field(default_factory=list)
    """What remains of `planned` after the reconcile: the places of pods that wait for old pods to go."""
    nominated: list[Reservation] = field(default_factory=list)
    """Found for it while it waited, and kept until its next reconcile asks for a plan."""


class Reservations:
    """The reservations of every pipeline."""

    def __init__(self) -> None:
        self._by_pipeline: dict[NamespacedName, _PipelineReservations] = {}

    def all(self) -> list[Reservation]:
        return [reservation for key in self._by_pipeline for reservation in self.of(key)]

    def of(self, key: NamespacedName) -> list[Reservation]:
        own = self._by_pipeline.get(key)
        return [*own.planned, *own.nominated] if own else []

    def grant(self, key: NamespacedName, actions: Actions) -> None:
        """Reserve what a plan needs, in place of all that the pipeline had."""
        self.release(key)
        if not actions.reservations:
            return
        own = self._by_pipeline[key] = _PipelineReservations(planned=actions.reservations)
        for batch in actions.active_batches:
            if batch.deferred:
                # The old pods still count against the quota, so only the nodes' resources are kept.
                own.deferred += [reservation._replace(charge=None) for reservation in batch.reservations]

    def nominate(self, key: NamespacedName, actions: Actions) -> None:
        """Reserve what a waiting pipeline could use, beside what a reconcile of it may still be creating."""
        self._by_pipeline.setdefault(key, _PipelineReservations()).nominated = actions.reservations

    def consume(self, key: NamespacedName, reservations: Iterable[Reservation]) -> None:
        """End the reservations of pods that have been created."""
        for reservation in reservations:
            self._by_pipeline[key].planned.remove(reservation)

    def end_reconcile(self, key: NamespacedName, has_failed: bool) -> None:
        """Release what a reconcile has not used. After a failure, release the nomination too."""
        own = self._by_pipeline.get(key)
        if not own:
            return
        own.planned = list(own.deferred)
        if has_failed:
            own.nominated = []
        if not self.of(key):
            self.release(key)

    def release(self, key: NamespacedName) -> None:
        self._by_pipeline.pop(key, None)
