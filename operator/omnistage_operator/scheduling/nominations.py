"""Nominations: the capacity that is reserved for a waiting pipeline, and the pods that must give it up.

As with kube-scheduler's nominated node, the pipeline is placed later, when the capacity is free.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from omnistage_api.v1alpha1.status import WaitingFor
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.scheduling.running import Location

Rank: TypeAlias = tuple[int, str, int]
"""A pipeline's place in the queue: its negated priority, its creation time, and its order of arrival."""
DisplacementKind: TypeAlias = Literal["Move", "Replica", "Pipeline", "Pod"]
"""A replica is moved, a surplus replica is stopped, a whole pipeline is stopped, or kube-scheduler evicts a
pod that Omnistage does not manage."""


class Displacement(NamedTuple):
    """One move or eviction."""

    kind: DisplacementKind
    pipeline: NamespacedName | None
    """None for a `Pod`."""
    replicas: tuple[str, ...]
    """The uids of the replicas that go."""
    frees: Mapping[Location, Reservation]
    priority: int
    devices: int
    destination: Sequence[Reservation] = ()
    """For a `Move`, the capacity of the successor."""


class Nomination(NamedTuple):
    """The capacity that is reserved for a waiting pipeline."""

    rank: Rank
    reservations: Sequence[Reservation]
    waiting_for: WaitingFor = "Reservation"
    displacements: Sequence[Displacement] = ()
    """The moves and the evictions that are not over yet."""
    backfill_devices: int = 0
    """How many more devices later pipelines may take from the reserved capacity."""
    demand: Hashable = None
    """The signature of the demand that it was made for."""
    is_confirmed: bool = False
    """Whether the pipeline's status records it, and the API server would accept the pods. No victim is told
    before that."""
    moving_since: datetime | None = None
    """When the first move was chosen for it."""

    @property
    def nodes(self) -> set[str]:
        return {reservation.node for reservation in self.reservations}

    @property
    def is_firm(self) -> bool:
        """Whether pods are or were displaced for it. Only a higher priority may then take its capacity."""
        return self.waiting_for != "Reservation"

    @property
    def awaits_confirmation(self) -> bool:
        """Whether a reconcile must confirm it. One that was read from a status is first decided again."""
        return not self.is_confirmed and self.demand is not None

    def is_same_as(self, other: "Nomination") -> bool:
        return (self.reservations, self.displacements) == (other.reservations, other.displacements)

    @property
    def due(self) -> list[Displacement]:
        """The displacements to carry out now. Moves may fail, so nothing is evicted until they are over."""
        moves = [displacement for displacement in self.displacements if displacement.kind == "Move"]
        return (moves or list(self.displacements)) if self.is_confirmed else []


def freed_by(displacements: Iterable[Displacement]) -> dict[Location, Reservation]:
    """Return the capacity that the displacements free. A pod that several of them cover counts once."""
    return {
        location: reservation
        for displacement in displacements
        for location, reservation in displacement.frees.items()
    }
