"""What one pass is to do to a pipeline's pods. `rollout` plans it, and the controller carries it out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity.inventory import Hold
from omnistage_operator.observed import Replica
from omnistage_operator.placing.fit import Spot
from omnistage_operator.troubles import Trouble
from omnistage_operator.wanted.roles import Role

REPLACED = "its successor has no room beside it"


@dataclass(frozen=True)
class Launch:
    """One replica to create."""

    role: Role
    objects: list[Json]
    """One replica's claims and pods."""
    spots: list[Spot]

    @cached_property
    def replica(self) -> Replica:
        return Replica.of(self.objects)


class Batch(NamedTuple):
    """Replicas that are created all together, or not at all."""

    launches: list[Launch]
    replaces: Sequence[Replica] = ()
    """To delete once they have been created."""
    siblings: Sequence[Replica] | None = None
    """Set if the pipeline cannot do without them: the replicas to release if they cannot be created."""
    deferred: bool = False
    """Whether they must wait, for old pods that use up the quota, or that a gateway still drains into."""
    reserve: Sequence[Hold] = ()
    """Quota that is kept for the gateway."""
    paused: bool = False
    """Whether the API server has lately refused their like. They take no room, so that others can."""
    heals: bool = False
    """Whether they are of the spec that last served, and not of the goal."""

    @property
    def key(self) -> frozenset[str]:
        """The revisions and sizings of its pods, so that a mended spec is tried at once."""
        return frozenset(pod.revision + pod.sizing for each in self.launches for pod in each.replica.pods)

    @property
    def holds(self) -> list[Hold]:
        return [*(spot.hold for launch in self.launches for spot in launch.spots), *self.reserve]


@dataclass
class Step:
    """The replicas to delete and to create in one pass, and why any others cannot be."""

    delete: dict[Replica, str] = field(default_factory=dict)
    """To delete first, each with the reason."""
    batches: list[Batch] = field(default_factory=list)
    placed: bool = True
    """Whether every role has a replica on nodes, or is about to."""
    blocked: Trouble | None = None
    """Set if a change waits, because it could go on only by stopping serving."""
    stops: bool = False
    """Whether it stops serving, as the spec allows."""
    inconclusive: bool = False
    """Whether a search ran out of steps, so that more may fit than it places."""
    floats: bool = False
    """Whether some pods wait, unpinned, for new nodes."""
    gave_up: str | None = None
    """Why the pipeline has stopped waiting for new nodes."""
    troubles: list[Trouble] = field(default_factory=list)
    unplaced: list[Callable[[], list[Trouble]]] = field(default_factory=list)
    """Explaining takes longer than planning, so it is put off until someone asks."""

    @property
    def booked(self) -> list[Batch]:
        return [batch for batch in self.batches if not batch.paused]

    @property
    def launches(self) -> list[Launch]:
        return [launch for batch in self.booked for launch in batch.launches]

    @property
    def replicas(self) -> list[Replica]:
        """Those that it launches."""
        return [launch.replica for launch in self.launches]

    @property
    def starts(self) -> bool:
        """Whether the revision has pinned pods after it, though it may have had none."""
        return self.placed and any(b.holds and not (b.deferred or b.heals) for b in self.booked)

    @property
    def holds(self) -> list[Hold]:
        return [hold for batch in self.booked for hold in batch.holds]
