"""The actions of one reconcile: the replicas to delete and to create.

`planner` returns them, and the controller carries them out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.issues import Issue
from omnistage_operator.kueue.quota import QuotaNeeds
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.placement.candidates import Candidate

REPLACED = "its replacement needs its capacity"
"""The reason for deleting a replica that is replaced in place."""


@dataclass(frozen=True)
class NewReplica:
    """One replica to create."""

    role: Role
    objects: list[Json]
    """Its ResourceClaims, and then its pods."""
    candidates: list[Candidate]
    """The node and the devices that were chosen for each part. An unpinned replica has none."""

    @cached_property
    def replica(self) -> ObservedReplica:
        """The replica as it will be observed once it has been created."""
        return ObservedReplica.of(self.objects)


class ReplicaBatch(NamedTuple):
    """Replicas that are created all together, or not at all."""

    new_replicas: list[NewReplica]
    replaces: Sequence[ObservedReplica] = ()
    """The victims, which are deleted once the new replicas have been created."""
    partial_gang: Sequence[ObservedReplica] | None = None
    """The revision's existing replicas, which are deleted if this batch cannot be created. It is None unless
    the pipeline cannot start without the batch."""
    deferred: bool = False
    """Whether creation must wait for old pods, which use up the quota or still serve a draining gateway."""
    gateway_quota: Sequence[Reservation] = ()
    """The quota that is kept free for the revision's first gateway pod."""
    paused: bool = False
    """Whether the API server recently rejected such a batch. A paused batch reserves nothing."""
    is_repair: bool = False
    """Whether the replicas belong to the last known good spec, and not to the desired state."""

    @property
    def key(self) -> frozenset[str]:
        """The key for backing off: the pods' revisions and sizings.

        So a corrected spec has a new key, and is tried at once.
        """
        pods = (pod for new_replica in self.new_replicas for pod in new_replica.replica.pods)
        return frozenset(pod.revision + pod.sizing for pod in pods)

    @property
    def reservations(self) -> list[Reservation]:
        """The capacity that the batch takes."""
        candidates = (candidate for new_replica in self.new_replicas for candidate in new_replica.candidates)
        return [*(candidate.reservation for candidate in candidates), *self.gateway_quota]


class UnplacedReplicas(NamedTuple):
    """One replica of each of some roles, which did not fit."""

    units: Sequence[PlacementUnit]
    are_first: bool
    """Whether the roles have no other replica."""
    gateway_quota: Sequence[Reservation] = ()


@dataclass
class Actions:
    """The replicas to delete and to create in one reconcile, and why any others cannot be created."""

    delete: dict[ObservedReplica, str] = field(default_factory=dict)
    """The replicas to delete before any is created, each with the reason for its event."""
    batches: list[ReplicaBatch] = field(default_factory=list)
    placed: bool = True
    """Whether every role has a replica with nodes, once these actions have been carried out."""
    blocked: Issue | None = None
    """Set if a rollout waits because it could continue only with downtime."""
    causes_downtime: bool = False
    """Whether a stage loses its last ready replica, as `whenNoRoom: Replace` allows."""
    inconclusive: bool = False
    """Whether a search reached its step limit, so that more replicas may fit than were placed."""
    has_unpinned_pods: bool = False
    """Whether some pods are unpinned, and wait for new nodes."""
    provisioning_timeout: str | None = None
    """Set if the pipeline stops waiting for new nodes: the sentence that says why."""
    issues: list[Issue] = field(default_factory=list)
    unplaced: list[Callable[[], list[Issue]]] = field(default_factory=list)
    """A function for each placement that failed, which returns the cause. It is called only when needed,
    because finding the cause takes longer than planning."""
    lacking: list[UnplacedReplicas] = field(default_factory=list)
    """The replicas that more capacity would let this plan place."""
    failed_moves: set[str] = field(default_factory=set)
    """The uids of the replicas whose move cannot begin, or is abandoned."""
    quota_needs: QuotaNeeds = field(default_factory=QuotaNeeds)

    @property
    def active_batches(self) -> list[ReplicaBatch]:
        """The batches that are not paused."""
        return [batch for batch in self.batches if not batch.paused]

    @property
    def new_replicas(self) -> list[NewReplica]:
        """The replicas of the active batches."""
        return [new_replica for batch in self.active_batches for new_replica in batch.new_replicas]

    @property
    def planned_replicas(self) -> list[ObservedReplica]:
        """`new_replicas`, as they will be observed once they have been created."""
        return [new_replica.replica for new_replica in self.new_replicas]

    @property
    def candidates(self) -> list[Candidate]:
        """The nodes and the devices of `new_replicas`."""
        return [candidate for new_replica in self.new_replicas for candidate in new_replica.candidates]

    @property
    def starts_revision(self) -> bool:
        """Whether pinned pods of the desired revision are created, and every role then has a replica."""
        immediate = (batch for batch in self.active_batches if not batch.deferred and not batch.is_repair)
        return self.placed and any(batch.reservations for batch in immediate)

    @property
    def reservations(self) -> list[Reservation]:
        """The capacity that the active batches take."""
        return [reservation for batch in self.active_batches for reservation in batch.reservations]
