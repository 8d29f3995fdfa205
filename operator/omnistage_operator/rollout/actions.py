"""What one pass is to do to a pipeline's pods. `rollout` plans it, and the controller carries it out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.roles import Role
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.placement.candidates import Candidate

REPLACED = "its successor has no room beside it"


@dataclass(frozen=True)
class NewReplica:
    """One replica to create."""

    role: Role
    objects: list[Json]
    """One replica's claims and pods."""
    candidates: list[Candidate]

    @cached_property
    def replica(self) -> ObservedReplica:
        return ObservedReplica.of(self.objects)


class ReplicaBatch(NamedTuple):
    """Replicas that are created all together, or not at all."""

    new_replicas: list[NewReplica]
    replaces: Sequence[ObservedReplica] = ()
    """To delete once they have been created."""
    gang: Sequence[ObservedReplica] | None = None
    """Set if the pipeline cannot do without them: the replicas to release if they cannot be created."""
    deferred: bool = False
    """Whether they must wait, for old pods that use up the quota, or that a gateway still drains into."""
    reserve: Sequence[Reservation] = ()
    """Quota that is kept for the gateway."""
    paused: bool = False
    """Whether the API server has lately refused their like. They take no room, so that others can."""
    is_repair: bool = False
    """Whether they are of the spec that last served, and not of the goal."""

    @property
    def key(self) -> frozenset[str]:
        """The revisions and sizings of its pods, so that a mended spec is tried at once."""
        return frozenset(pod.revision + pod.sizing for each in self.new_replicas for pod in each.replica.pods)

    @property
    def reservations(self) -> list[Reservation]:
        return [
            *(
                candidate.reservation
                for new_replica in self.new_replicas
                for candidate in new_replica.candidates
            ),
            *self.reserve,
        ]


@dataclass
class Actions:
    """The replicas to delete and to create in one pass, and why any others cannot be."""

    delete: dict[ObservedReplica, str] = field(default_factory=dict)
    """To delete first, each with the reason."""
    batches: list[ReplicaBatch] = field(default_factory=list)
    placed: bool = True
    """Whether every role has a replica on nodes, or is about to."""
    blocked: Issue | None = None
    """Set if a change waits, because it could go on only by stopping serving."""
    causes_downtime: bool = False
    """Whether it stops serving, as the spec allows."""
    inconclusive: bool = False
    """Whether a search ran out of steps, so that more may fit than it places."""
    has_unpinned_pods: bool = False
    """Whether some pods wait, unpinned, for new nodes."""
    provisioning_timeout: str | None = None
    """Why the pipeline has stopped waiting for new nodes."""
    issues: list[Issue] = field(default_factory=list)
    unplaced: list[Callable[[], list[Issue]]] = field(default_factory=list)
    """Explaining takes longer than planning, so it is put off until someone asks."""

    @property
    def active_batches(self) -> list[ReplicaBatch]:
        return [batch for batch in self.batches if not batch.paused]

    @property
    def new_replicas(self) -> list[NewReplica]:
        return [new_replica for batch in self.active_batches for new_replica in batch.new_replicas]

    @property
    def planned_replicas(self) -> list[ObservedReplica]:
        """Those that it launches."""
        return [new_replica.replica for new_replica in self.new_replicas]

    @property
    def starts_revision(self) -> bool:
        """Whether the revision has pinned pods after it, though it may have had none."""
        return self.placed and any(
            b.reservations and not (b.deferred or b.is_repair) for b in self.active_batches
        )

    @property
    def reservations(self) -> list[Reservation]:
        return [hold for batch in self.active_batches for hold in batch.reservations]
