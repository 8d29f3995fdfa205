"""What the scheduler knows of a running pipeline, in order to move or preempt its replicas."""

from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeAlias

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.occupants import ObjectId, Occupant
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement.filters import Rejections
from omnistage_operator.placement.scoring import Neighbour

Location: TypeAlias = tuple[str, ObjectId]
"""A node, and a pod or a ResourceClaim on it."""


class RunningReplica(NamedTuple):
    """A replica that takes capacity on nodes."""

    uid: str
    role: str
    """The same for all the replicas that can serve in each other's place."""
    locations: Sequence[Location]
    devices: int
    is_ready: bool = True
    is_leaving: bool = False
    """Whether it is terminating, has been preempted, or has a successor."""
    successor_units: Sequence[PlacementUnit] = ()
    """What a successor would need. Empty if the replica cannot be moved."""
    neighbours: Sequence[Neighbour] = ()
    """Its own pods, as the scoring of the pipeline's other replicas sees them."""
    moved_at: datetime | None = None
    """If a move created it, when."""
    moved_from: Sequence[str] = ()
    """The nodes that this move left."""
    predecessor: str | None = None
    """While this move is in progress, the uid of the replica that it replaces."""


class RunningPipeline(NamedTuple):
    """A pipeline's replicas, as its latest reconcile saw them."""

    priority: int
    """The highest priority of its stage pods."""
    replicas: Sequence[RunningReplica]
    rejections: Rejections

    @property
    def nodes(self) -> set[str]:
        return {node for replica in self.replicas for node, _ in replica.locations}

    @property
    def summary(self) -> Hashable:
        """A value that changes when the pipeline could give up other capacity than before."""
        states = ((one.uid, one.is_ready, one.is_leaving, bool(one.successor_units)) for one in self.replicas)
        return self.priority, frozenset(states)

    def replica(self, uid: str) -> RunningReplica | None:
        return next((replica for replica in self.replicas if replica.uid == uid), None)


def occupants_at(locations: Sequence[Location], inventory: Inventory) -> dict[Location, Occupant]:
    """Return the occupants that still exist. The inventory may be newer than the locations."""
    found = {}
    for node, object_id in locations:
        if occupant := inventory.occupants.get(node, {}).get(object_id):
            found[node, object_id] = occupant
    return found
