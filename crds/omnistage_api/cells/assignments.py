"""Which stages, replicas and devices each member of a cell has, and the order in which they load."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api.contract.cell_member import MemberStage
from omnistage_api.resolution import sizing
from omnistage_api.resolution.stage_groups import StageGroup
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec

Pods = Sequence[tuple[Accelerator, StageGroup]]
"""Ordered by their first stage, with a group's copies repeated. The first is the head."""


class Seat(NamedTuple):
    """A member, before it is told anything."""

    entry: Accelerator
    sized: sizing.Sized
    """Every stage, as it would be on this entry."""
    devices: int
    stages: list[MemberStage]
    after: int | None = None

    @property
    def stage_ids(self) -> list[int]:
        return [stage.stage_id for stage in self.stages]


def of(spec: PipelineSpec, pods: Pods) -> list[Seat]:
    seats: list[Seat] = []
    entries = {id(entry): entry for entry, _ in pods}
    sizings = {key: sizing.placed(spec, entry) for key, entry in entries.items()}
    for entry, group in pods:
        sized = sizings[id(entry)]
        heads_own = seats[0].stages[0].stage_id if seats else None
        seat = Seat(entry, sized, group.devices, _stages(sized, group, heads_own))
        seats += _apart(seat, len(seats)) if spec.placement.layout == "SharedClaim" else [seat]
    return seats


def _stages(sized: sizing.Sized, group: StageGroup, heads_own: int | None) -> list[MemberStage]:
    """In the order in which they load. One that waits for the head is last, as the head awaits the rest."""
    found = []
    for settings in group.unit.stages:
        stage = sized.stages[settings.stage_id]
        whole = [] if settings.platform == "cpu" else list(range(group.devices))
        placed = MemberStage(
            stage_id=stage.id,
            name=stage.name,
            execution_type=stage.topology.execution_type,
            replicas=1 if group.replicas > 1 else stage.replicas,
            devices=settings.visible_devices or whole,
            env=stage.env,
            joins_late=stage.id == heads_own,
        )
        found.append(placed)
    return sorted(found, key=lambda stage: stage.joins_late)


def _apart(seat: Seat, first_index: int) -> list[Seat]:
    """A member for each stage, by id. They share the devices, so they still load in turn."""
    by_id = sorted(seat.stages, key=lambda stage: stage.stage_id)
    after = {
        later.stage_id: first_index + by_id.index(each) for each, later in itertools.pairwise(seat.stages)
    }
    return [seat._replace(stages=[stage], after=after.get(stage.stage_id)) for stage in by_id]
