"""Assigns stages, replicas and devices to each member of a cell, and decides the order in which they load."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api.contract.cell_member import MemberStage
from omnistage_api.resolution.sizing import PipelineSizing
from omnistage_api.resolution.stage_groups import StageGroup
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator

PlacedGroups = Sequence[tuple[Accelerator, StageGroup]]
"""A cell's stage groups, each with its accelerator entry, ordered by their first stage. A group is repeated
for each of its replicas. The first group runs in the head."""


class MemberAssignment(NamedTuple):
    """What one member of a cell runs, and on which accelerator entry."""

    entry: Accelerator
    sized: PipelineSizing
    """The sizing of the whole pipeline on this entry."""
    devices: int
    stages: list[MemberStage]
    after: int | None = None
    """The index of the member that shares this member's devices, and loads before it."""

    @property
    def stage_ids(self) -> list[int]:
        return [stage.stage_id for stage in self.stages]


def assign(resolved: ResolvedPipeline, groups: PlacedGroups) -> list[MemberAssignment]:
    """Return the assignment of each member, with the head's first."""
    members: list[MemberAssignment] = []
    for entry, group in groups:
        sized = resolved.placed_sizing(entry)
        head_stage_id = members[0].stages[0].stage_id if members else None
        member = MemberAssignment(entry, sized, group.devices, _member_stages(sized, group, head_stage_id))
        if resolved.spec.placement.layout == "SharedClaim":
            members += _one_member_per_stage(member, first_index=len(members))
        else:
            members.append(member)
    return members


def _member_stages(sized: PipelineSizing, group: StageGroup, head_stage_id: int | None) -> list[MemberStage]:
    """Return a group's stages in the order in which they load.

    An extra replica of the head's stage comes last, because that replica waits for the head, and the head
    waits for the other stages.
    """
    stages = []
    for settings in group.unit.stages:
        stage = sized.stages[settings.stage_id]
        all_devices = [] if settings.platform == "cpu" else list(range(group.devices))
        stages.append(
            MemberStage(
                stage_id=stage.id,
                name=stage.name,
                execution_type=stage.topology.execution_type,
                replicas=1 if group.replicas > 1 else stage.replicas,
                devices=settings.visible_devices or all_devices,
                env=stage.env,
                joins_late=stage.id == head_stage_id,
            )
        )
    return sorted(stages, key=lambda stage: stage.joins_late)


def _one_member_per_stage(member: MemberAssignment, first_index: int) -> list[MemberAssignment]:
    """Split a member into one member for each stage, in the order of the stage ids.

    The new members share their devices, so they still load one at a time.
    """
    by_id = sorted(member.stages, key=lambda stage: stage.stage_id)
    loads_after = {
        later.stage_id: first_index + by_id.index(earlier)
        for earlier, later in itertools.pairwise(member.stages)
    }
    return [member._replace(stages=[stage], after=loads_after.get(stage.stage_id)) for stage in by_id]
