"""Finds the ways to group a pipeline's stages into pods, within what `placement.layout` allows.

There may be several, for two reasons. An overlay can change which stages share a device. And some stages must
all have one vendor: those at the ends of a KV edge, and all the stages of one vLLM-Omni cell.
"""

from typing import NamedTuple

from omnistage_api import platforms
from omnistage_api.resolution.stage_groups import StageGroup
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_operator.podspec import runtimes


class AcceleratorChoice(NamedTuple):
    """An accelerator entry that a group of stages can run on, with the group as that entry sizes it."""

    rank: int
    """The entry's position in the order of preference."""
    entry: Accelerator
    group: StageGroup


class LayoutGroup(NamedTuple):
    """Stages that a layout places together, and the accelerators on which they are grouped in that way."""

    stage_ids: tuple[int, ...]
    replicas: int
    choices: list[AcceleratorChoice]


class PodGrouping(NamedTuple):
    """One way to divide all of a pipeline's stages into groups."""

    groups: list[LayoutGroup]
    platform: platforms.Platform | None
    """The platform of the stages that must have one vendor, if there are such stages."""


def for_pipeline(resolved: ResolvedPipeline) -> list[PodGrouping]:
    """Return the pipeline's layouts, best first. There is at least one.

    If the stages that must have one vendor allow no vendor in common, the only layout has a group with no
    choices.
    """
    finder = _LayoutFinder(resolved)
    distinct: dict[object, PodGrouping] = {}
    for entry in finder.entries:
        layout = finder.layout_on(entry)
        grouping = tuple((group.stage_ids, group.replicas) for group in layout.groups)
        distinct.setdefault((layout.platform, grouping), layout)
    layouts = list(distinct.values())
    usable = [layout for layout in layouts if all(group.choices for group in layout.groups)]
    return usable or layouts[:1]


def named_accelerators(resolved: ResolvedPipeline, stage_id: int) -> list[Accelerator]:
    """Return the entries that the manifest lists for the stage, or else for the whole pipeline."""
    own = resolved.spec.options(resolved.stages[stage_id].model_stage).accelerators
    return own or resolved.spec.placement.accelerators


def accelerators(resolved: ResolvedPipeline, stage_id: int) -> list[Accelerator]:
    """Return the entries that the stage may run on, best first, with defaults if the manifest lists none."""
    named = named_accelerators(resolved, stage_id)
    if resolved.is_cpu_stage(stage_id):
        return [entry for entry in named if entry.platform == "cpu"] or [Accelerator(platform="cpu")]
    return named or _pipeline_entries(resolved)


def _pipeline_entries(resolved: ResolvedPipeline) -> list[Accelerator]:
    """Return `placement.accelerators`, or else an entry for each vendor, with `tuned_platforms` first."""
    by_default = dict.fromkeys([*resolved.tuned_platforms, *platforms.VENDORS])
    return resolved.spec.placement.accelerators or [Accelerator(platform=platform) for platform in by_default]


class _LayoutFinder:
    """Derives the layout that each accelerator entry of a pipeline leads to."""

    def __init__(self, resolved: ResolvedPipeline) -> None:
        self._resolved = resolved
        self._by_stage = [accelerators(resolved, stage_id) for stage_id in range(len(resolved.stages))]
        self.entries: list[Accelerator] = []
        """Every entry that the pipeline or one of its stages may run on, without repeats."""
        for entries in (_pipeline_entries(resolved), *self._by_stage):
            for entry in entries:
                if entry not in self.entries:
                    self.entries.append(entry)
        self._groups = [resolved.groups(entry) for entry in self.entries]

    def layout_on(self, entry: Accelerator) -> PodGrouping:
        """Return the layout that groups the stages as this entry does."""
        single_vendor_stages = self._single_vendor_stages(entry)
        groups = []
        for group in self._groups[self.entries.index(entry)]:
            platform = None if single_vendor_stages.isdisjoint(group.stage_ids) else entry.platform
            groups.append(LayoutGroup(group.stage_ids, group.replicas, self._choices(group, platform)))
        return PodGrouping(groups, entry.platform if single_vendor_stages else None)

    def _choices(self, group: StageGroup, platform: platforms.Platform | None) -> list[AcceleratorChoice]:
        """Return the entries that give this same group, on `platform` if one is required.

        The entries are those of the group's first stage that uses a device.
        """
        device_stages = (
            stage_id for stage_id in group.stage_ids if not self._resolved.is_cpu_stage(stage_id)
        )
        first_stage = next(device_stages, group.stage_ids[0])
        choices = []
        for rank, entry in enumerate(self._by_stage[first_stage]):
            if platform and entry.platform != platform:
                continue
            for sized in self._groups[self.entries.index(entry)]:
                if sized.stage_ids == group.stage_ids and sized.replicas == group.replicas:
                    choices.append(AcceleratorChoice(rank, entry, sized))
        return choices

    def _single_vendor_stages(self, entry: Accelerator) -> set[int]:
        """Return the ids of the stages that must all have the same vendor."""
        stage_ids = {stage_id for edge in self._resolved.kv_edges(entry) for stage_id in edge}
        if not runtimes.for_pipeline(self._resolved).mixes_vendors:
            for stage_id, allowed_entries in enumerate(self._by_stage):
                if any(allowed.platform != "cpu" for allowed in allowed_entries):
                    stage_ids.add(stage_id)
        return stage_ids
