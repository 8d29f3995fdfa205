"""Roles. A role is what one OmniStage replicates: one unit of a native pipeline, or a whole cell."""

from dataclasses import dataclass
from typing import NamedTuple

from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.desired import units
from omnistage_operator.desired.layouts import PodGrouping
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.observed import ObservedReplica, ReplicaPart
from omnistage_operator.revisions import Revision


class CurrentPart(NamedTuple):
    """An up-to-date part of a replica, with the unit and the option that it was built from."""

    part: ReplicaPart
    unit: PlacementUnit
    option: AcceleratorOption


@dataclass(frozen=True, eq=False)
class Role:
    """The units that are replicated together, and the replica count or autoscaling that the spec declares."""

    name: str
    units: tuple[PlacementUnit, ...]
    """What one replica needs, in the order of the stages. A unit is listed once for each of its copies."""
    declared_replicas: int
    autoscaling: Autoscaling | None

    @property
    def stage_ids(self) -> list[int]:
        return sorted({stage_id for unit in self.units for stage_id in unit.stage_ids})

    @property
    def can_scale_to_zero(self) -> bool:
        return self.autoscaling is not None and not self.autoscaling.min_replicas

    @property
    def sizings(self) -> list[list[str]]:
        """The sizing hash of each option of each unit."""
        return [[option.sizing for option in unit.options] for unit in self.units]

    def current_parts(self, replica: ObservedReplica) -> list[CurrentPart]:
        """Return the replica's parts that match an option of their unit. Outdated parts are left out."""
        current = []
        for part, unit in zip(replica.parts, self.units, strict=False):
            if part.stage != unit.name:
                continue
            option = next((option for option in unit.options if option.sizing == part.sizing), None)
            if option:
                current.append(CurrentPart(part, unit, option))
        return current


def for_layout(revision: Revision, layout: PodGrouping) -> list[Role]:
    """Return the layout's roles: one for each unit, or a single role if the runtime runs cells."""
    layout_units = units.for_layout(revision, layout)
    if revision.resolved.runtime.runs_cells:
        spec = revision.pipeline.spec
        members = tuple(unit for unit in layout_units for _ in range(unit.copies))
        return [Role("cell", members, spec.replicas, spec.autoscaling)]
    return [Role(unit.name, (unit,), unit.copies, _autoscaling(revision, unit)) for unit in layout_units]


def _autoscaling(revision: Revision, unit: PlacementUnit) -> Autoscaling | None:
    """Return the first policy among the unit's stages. Stages that share a pod are scaled together."""
    policies = (revision.stage_options(stage_id).autoscaling for stage_id in unit.stage_ids)
    return next(filter(None, policies), None)
