"""Demands: the replicas that a plan could not place, in the form that the scheduler finds capacity for."""

from collections.abc import Hashable, Mapping, Sequence, Set
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement.filters import Rejections

_DEFAULT_SCHEDULER = "default-scheduler"
_NO_REJECTIONS: Mapping[tuple[str, str], str] = {}


class Gang(NamedTuple):
    """Units that are of use only if all of them are placed."""

    units: Sequence[PlacementUnit]
    beside: Sequence[Reservation] = ()
    """The capacity and the quota that the pipeline keeps for its other pods."""

    @property
    def pod_specs(self) -> list[Json]:
        return [pod["spec"] for unit in self.units for option in unit.options for pod in option.pods]

    @property
    def fewest_devices(self) -> int:
        """The devices that it needs if each unit takes its smallest option."""
        return sum(min((option.group.devices for option in unit.options), default=0) for unit in self.units)

    @property
    def uses_default_scheduler(self) -> bool:
        return all(
            spec.get("schedulerName", _DEFAULT_SCHEDULER) == _DEFAULT_SCHEDULER for spec in self.pod_specs
        )


class Demand(NamedTuple):
    """What a waiting pipeline needs next."""

    gangs: Sequence[Gang]
    """Any one of these would be progress. They differ in their layout, or are replicas of different roles."""
    rejections: Rejections = _NO_REJECTIONS
    restores_service: bool = False
    """Whether the pipeline is in service, and has a stage with no replica or a replica that must leave its
    node."""
    waits_for_new_nodes: bool = False
    """Whether it has unpinned pods, for which a cluster autoscaler may add nodes."""
    outdated_nodes: Set[str] = frozenset()
    """The nodes of the replicas that its rollout will replace."""
    may_preempt: bool = True

    @property
    def signature(self) -> Hashable:
        """A value that changes when the demand is for other pods."""
        options = (option for gang in self.gangs for unit in gang.units for option in unit.options)
        return tuple((option.revision.id, option.sizing) for option in options)
