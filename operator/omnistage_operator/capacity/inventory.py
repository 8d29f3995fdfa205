"""What is free at one moment. An inventory never changes: taking from it gives another."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import quotas
from omnistage_operator.capacity.admission import NamespaceRules
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.capacity.usage import NamespacedName, Reservation


class VolumeClaim(NamedTuple):
    """A PersistentVolumeClaim, with the volume that it is bound to."""

    modes: frozenset[str]
    terms: list[Json]
    """Where it can be mounted."""

    @property
    def is_multi_node(self) -> bool:
        """Whether several nodes can mount it at once."""
        return bool(self.modes & {"ReadWriteMany", "ReadOnlyMany"})


@dataclasses.dataclass(frozen=True)
class Inventory:
    """The cluster's nodes, with their free resources, and the quotas and volumes that bind a pod."""

    nodes: Mapping[str, Node]
    free: Mapping[str, Amounts]
    table: devices.DeviceTable
    quotas: Mapping[str, Sequence[quotas.Quota]]
    """By namespace."""
    volumes: Mapping[NamespacedName, VolumeClaim]
    knows_all_volumes: bool
    mounts: Mapping[NamespacedName, Counter[str]]
    """The number of pods that mount each claim, by node."""
    held: Mapping[NamespacedName, Sequence[Reservation]]
    """What each pipeline held when this was counted."""
    admission: Mapping[str, NamespaceRules] = dataclasses.field(default_factory=dict)
    """By namespace, for those that have any rules."""
    shared_with_dra: frozenset[tuple[str, str]] = frozenset()
    """The nodes and resources whose device plugin may hand out a card that a DRA claim has."""

    def without_pipeline(self, pipeline: NamespacedName) -> Self:
        return self.minus(self.held.get(pipeline, ()), sign=-1)

    def with_added_reservations(self, pipeline: NamespacedName, holds: Sequence[Reservation]) -> Self:
        """With the pipeline holding these too."""
        return self.with_reservations(pipeline, [*self.held.get(pipeline, ()), *holds])

    def with_reservations(self, pipeline: NamespacedName, holds: Sequence[Reservation]) -> Self:
        """With the pipeline holding these, in place of what it held."""
        return dataclasses.replace(
            self.without_pipeline(pipeline).minus(holds), held={**self.held, pipeline: holds}
        )

    def minus(self, holds: Iterable[Reservation], sign: int = 1) -> Self:
        free, limits, mounts = dict(self.free), dict(self.quotas), dict(self.mounts)
        for place, taken, claims, charge in holds:
            if place in free:
                free[place] = {name: left - sign * taken.get(name, 0) for name, left in free[place].items()}
                mounts |= {claim: mounts.get(claim, Counter()) + Counter({place: sign}) for claim in claims}
            if charge and charge.namespace in limits:
                limits[charge.namespace] = [quota.minus(charge, sign) for quota in limits[charge.namespace]]
        return dataclasses.replace(self, free=free, quotas=limits, mounts=mounts)
