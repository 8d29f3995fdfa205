"""One role's replicas, sorted by what use they are, and which of them are too many."""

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
    """Each list has the ready ones first, and then the oldest."""

    wanted: int
    launched: int
    current: Sequence[ObservedReplica]
    outdated: Sequence[ObservedReplica]
    """They stand in until their successors are ready."""
    cordoned: Sequence[ObservedReplica]
    """So do these, which are ready."""
    spent: Sequence[ObservedReplica]
    """These serve nobody, and are kept only while they have no successor, in case they recover."""
    node_health: NodeHealth

    @classmethod
    def of(
        cls, desired: DesiredState, role: Role, builder: ActionsBuilder, last_good: DesiredState | None = None
    ) -> Self:
        own = [each for each in builder.staying() if desired.belongs_to(each, role)]
        return cls.among(own, desired.replica_count(role), desired, role, builder, last_good)

    @classmethod
    def among(
        cls,
        own: list[ObservedReplica],
        wanted: int,
        desired: DesiredState,
        role: Role,
        builder: ActionsBuilder,
        last_good: DesiredState | None,
    ) -> Self:
        node_health = builder.node_health

        def use(replica: ObservedReplica) -> str:
            if node_health.must_move(replica):
                return "cordoned" if node_health.is_up(replica) else "spent"
            if desired.is_current(replica, role):
                return "current"
            return "outdated" if replica.ready or (last_good and last_good.matches(replica)) else "spent"

        lists: dict[str, list[ObservedReplica]] = {"current": [], "outdated": [], "cordoned": [], "spent": []}
        for each in sorted(own, key=lambda each: (not node_health.is_up(each), each.age)):
            lists[use(each)].append(each)
        new_replicas = (
            new_replica for batch in builder.actions.batches for new_replica in batch.new_replicas
        )
        launched = sum(desired.is_current(each.replica, role) for each in new_replicas)
        return cls(wanted, launched, node_health=node_health, **lists)

    @property
    def count(self) -> int:
        return len(self.current) + self.launched

    @property
    def is_starting(self) -> bool:
        return self.count > self._up(self.current)

    @property
    def is_empty(self) -> bool:
        return bool(self.wanted) and not (self.count or self.outdated or self.cordoned or self.spent)

    @property
    def is_placed(self) -> bool:
        """Whether it has a replica on nodes that are still there."""
        recoverable = not all(map(self.node_health.has_lost, self.spent))
        return bool(self.count or self.outdated or self.cordoned or recoverable)

    def surplus(self) -> dict[ObservedReplica, str]:
        found: dict[ObservedReplica, str] = {}
        left, kept = self.wanted, 0
        for group in (self.current, self.outdated, self.cordoned):
            found |= {each: self._why(each) for each in group[left:]}
            kept += len(group[:left])
            left -= self._up(group[:left])
        return found | {each: self._why(each) for each in self.spent[max(0, self.wanted - kept) :]}

    def _up(self, replicas: Sequence[ObservedReplica]) -> int:
        return sum(map(self.node_health.is_up, replicas))

    def _why(self, replica: ObservedReplica) -> str:
        if replica in self.current or not self.wanted:
            return "the stage was scaled down"
        if self.node_health.has_lost(replica):
            return "its node is lost"
        return "its node is cordoned" if self.node_health.must_move(replica) else "its settings are outdated"
