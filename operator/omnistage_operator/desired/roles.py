"""A role is what one OmniStage replicates: a unit, or a whole cell of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.desired import units
from omnistage_operator.desired.layouts import PodLayout
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.observed import ObservedReplica, ReplicaPart
from omnistage_operator.podspec import runtimes
from omnistage_operator.revisions import Revision


@dataclass(frozen=True, eq=False)
class Role:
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
        return [[option.sizing for option in unit.options] for unit in self.units]

    def options_of(
        self, replica: ObservedReplica
    ) -> Iterator[tuple[ReplicaPart, PlacementUnit, AcceleratorOption]]:
        """What each of the replica's parts was built from, leaving out those that are outdated."""
        for part, unit in zip(replica.parts, self.units, strict=False):
            found = (each for each in unit.options if (unit.name, each.sizing) == (part.stage, part.sizing))
            if option := next(found, None):
                yield part, unit, option


def for_layout(revision: Revision, layout: PodLayout) -> list[Role]:
    spec, found = revision.pipeline.spec, units.for_layout(revision, layout)
    if runtimes.for_pipeline(revision.resolved).in_cells:
        members = tuple(unit for unit in found for _ in range(unit.copies))
        return [Role("cell", members, spec.replicas, spec.autoscaling)]
    return [Role(unit.name, (unit,), unit.copies, _autoscaling(revision, unit)) for unit in found]


def _autoscaling(revision: Revision, unit: PlacementUnit) -> Autoscaling | None:
    """Stages that share a pod are scaled as one, by the first of them that says how."""
    names = (revision.graph.stages[stage_id].model_stage for stage_id in unit.stage_ids)
    return next(filter(None, (revision.pipeline.spec.options(name).autoscaling for name in names)), None)
