"""The capacity that the scheduler has given to pipelines, and that no pod uses yet.

The `Reservation` type also describes what a running pod uses. An entry here ends when its pod is created,
because the capacity cache counts the pod from then on. A new leader starts with none, and makes them again
from what it observes. Capacity that is reserved before it is free is a nomination, and is not kept here.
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
    offered: list[Reservation] = field(default_factory=list)
    """Found for it while it waited, and kept until its next reconcile asks for a plan."""
    vacated: list[Reservation] = field(default_factory=list)
    """The places of its pods that have gone, kept until it has had the chance to replace them."""


class Reservations:
    """The reservations of every pipeline."""

    def __init__(self) -> None:
        self._by_pipeline: dict[NamespacedName, _PipelineReservations] = {}
        self._newly_vacated: dict[NamespacedName, list[Reservation]] = {}
        """The places of pods that went after the pipeline's latest reconcile had taken its snapshot."""

    def all(self) -> list[Reservation]:
        keys = self._by_pipeline.keys() | self._newly_vacated.keys()
        return [reservation for key in keys for reservation in self.of_pipeline(key)]

    def of_pipeline(self, key: NamespacedName) -> list[Reservation]:
        own = self._by_pipeline.get(key) or _PipelineReservations()
        return [*own.planned, *own.offered, *own.vacated, *self._newly_vacated.get(key, ())]

    def nodes_of_others(self, key: NamespacedName) -> frozenset[str]:
        """Return the nodes on which other pipelines than this one have reservations."""
        others = (self._by_pipeline.keys() | self._newly_vacated.keys()) - {key}
        return frozenset(reservation.node for other in others for reservation in self.of_pipeline(other))

    def vacate(self, key: NamespacedName, reservation: Reservation) -> None:
        """Keep the place of a pod that has gone, until a reconcile that knows of that has planned."""
        self._newly_vacated.setdefault(key, []).append(reservation._replace(charge=None))

    def begin_reconcile(self, key: NamespacedName) -> None:
        if vacated := self._newly_vacated.pop(key, None):
            self._by_pipeline.setdefault(key, _PipelineReservations()).vacated += vacated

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

    def offer(self, key: NamespacedName, actions: Actions) -> None:
        """Reserve what a waiting pipeline could use, beside what a reconcile of it may still be creating."""
        self._by_pipeline.setdefault(key, _PipelineReservations()).offered = actions.reservations

    def consume(self, key: NamespacedName, reservations: Iterable[Reservation]) -> None:
        """End the reservations of pods that have been created, except for what they take of a quota.

        The cache learns that from the ResourceQuota's own watch, so it is kept until the reconcile ends.
        """
        for reservation in reservations:
            planned = self._by_pipeline[key].planned
            planned.remove(reservation)
            planned.append(Reservation(node="", amounts={}, charge=reservation.charge))

    def end_reconcile(self, key: NamespacedName, has_failed: bool) -> None:
        """Release what a reconcile has not used. After a failure, release what was kept for it too."""
        own = self._by_pipeline.get(key)
        if not own:
            return
        own.planned = list(own.deferred)
        if has_failed:
            own.offered = []
            own.vacated = []
        if not self.of_pipeline(key):
            self.release(key)

    def release(self, key: NamespacedName) -> None:
        """Release all of the pipeline's reservations, except those that its next reconcile must see."""
        self._by_pipeline.pop(key, None)
