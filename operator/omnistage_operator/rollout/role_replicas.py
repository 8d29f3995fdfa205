"""Sorts one role's replicas by their state, and finds those that are surplus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.health.node_health import NodeHealth
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.rollout.builder import ActionsBuilder


@dataclass(frozen=True)
class RoleReplicas:
    """One role's replicas in four lists, by their state.

    In each list the ready replicas come first, and older replicas come before newer ones.
    """

    wanted: int
    planned: int
    """How many up-to-date replicas the actions so far create."""
    current: Sequence[ObservedReplica]
    """The replicas that run the desired spec on usable nodes."""
    outdated: Sequence[ObservedReplica]
    """The replicas of an earlier spec. They are kept until their replacements are ready."""
    cordoned: Sequence[ObservedReplica]
    """The ready replicas on cordoned nodes. They are kept until their replacements are ready."""
    unusable: Sequence[ObservedReplica]
    """The replicas that neither serve nor are expected to. Each is kept only until it has a replacement."""
    node_health: NodeHealth

    @classmethod
    def classify(
        cls,
        replicas: list[ObservedReplica],
        wanted: int,
        desired: DesiredState,
        role: Role,
        builder: ActionsBuilder,
        last_good: DesiredState | None = None,
    ) -> Self:
        """Sort the role's `replicas`. Those of `last_good` count as outdated even if they are not ready."""
        node_health = builder.node_health
        # While a replica is being moved, its successor is not counted.
        uids = {replica.uid for replica in replicas}
        replicas = [
            replica for replica in replicas if not (replica.predecessor and replica.predecessor in uids)
        ]
        current, outdated, cordoned, unusable = [], [], [], []
        for replica in sorted(
            replicas, key=lambda replica: (not node_health.is_up(replica), replica.creation_order)
        ):
            must_move = node_health.must_move(replica)
            if must_move and node_health.is_up(replica):
                cordoned.append(replica)
            elif must_move:
                unusable.append(replica)
            elif desired.is_current(replica, role) and not builder.lacks_quota(replica):
                current.append(replica)
            elif replica.ready or (last_good and last_good.matches(replica)):
                outdated.append(replica)
            else:
                unusable.append(replica)
        # Paused batches count too, or the same replica would be planned again and again.
        new_replicas = (new for batch in builder.actions.batches for new in batch.new_replicas)
        planned = sum(desired.is_current(new.replica, role) for new in new_replicas)
        return cls(
            wanted=wanted,
            planned=planned,
            current=current,
            outdated=outdated,
            cordoned=cordoned,
            unusable=unusable,
            node_health=node_health,
        )

    @property
    def count(self) -> int:
        """How many up-to-date replicas exist or are planned."""
        return len(self.current) + self.planned

    @property
    def is_starting(self) -> bool:
        """Whether some up-to-date replica is not ready yet."""
        return self.count > self._count_ready(self.current)

    @property
    def is_empty(self) -> bool:
        """Whether the role should have a replica, and has none in any state."""
        return bool(self.wanted) and not (self.count or self.outdated or self.cordoned or self.unusable)

    @property
    def is_placed(self) -> bool:
        """Whether the role has a replica on nodes that are not lost."""
        may_recover = any(not self.node_health.has_lost(replica) for replica in self.unusable)
        return bool(self.count or self.outdated or self.cordoned or may_recover)

    def surplus(self) -> dict[ObservedReplica, str]:
        """Return the replicas to delete, each with the reason.

        An outdated or cordoned replica is surplus once enough replicas from the lists before its own are
        ready. An unusable replica is surplus once enough others exist, ready or not. Until then it is kept in
        case it recovers.
        """
        surplus: list[ObservedReplica] = []
        ready_needed = self.wanted
        kept_count = 0
        for replicas in (self.current, self.outdated, self.cordoned):
            kept = replicas[:ready_needed]
            surplus += replicas[ready_needed:]
            kept_count += len(kept)
            ready_needed -= self._count_ready(kept)
        surplus += self.unusable[max(0, self.wanted - kept_count) :]
        return {replica: self._deletion_reason(replica) for replica in surplus}

    def _count_ready(self, replicas: Sequence[ObservedReplica]) -> int:
        return sum(map(self.node_health.is_up, replicas))

    def _deletion_reason(self, replica: ObservedReplica) -> str:
        if replica in self.current or not self.wanted:
            return "the stage was scaled down"
        if self.node_health.has_lost(replica):
            return "its node is lost"
        if self.node_health.must_move(replica):
            return "its node is cordoned"
        return "its settings are outdated"
