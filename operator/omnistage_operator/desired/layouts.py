"""The ways in which a pipeline's stages can be grouped into pods, best first.

There may be several, because an overlay can change which stages share a device, and because stages that pass
KV cache, like all those of one vLLM-Omni cell, must have one vendor.
"""

from typing import NamedTuple

from omnistage_api import platforms
from omnistage_api.resolution import stage_groups
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_operator.podspec import runtimes


class AcceleratorChoice(NamedTuple):
    rank: int
    """The accelerator's place in the order of preference."""
    entry: Accelerator
    group: stage_groups.StageGroup


class LayoutGroup(NamedTuple):
    stage_ids: tuple[int, ...]
    replicas: int
    choices: list[AcceleratorChoice]


class PodLayout(NamedTuple):
    slots: list[LayoutGroup]
    platform: platforms.Platform | None
    """The one vendor of the stages that must have one."""


def for_pipeline(resolved: ResolvedPipeline) -> list[PodLayout]:
    """Never empty. If vendors cannot agree, its one arrangement has a slot with no choice."""
    count = len(resolved.stages)
    entries = {stage_id: accelerators(resolved, stage_id) for stage_id in range(count)}
    leaders = _distinct([*_shared_entries(resolved), *(entry for each in entries.values() for entry in each)])
    groups = {id(entry): resolved.groups(entry) for entry in leaders}
    found: dict[object, PodLayout] = {}
    for leader in leaders:
        tied = _tied(resolved, leader, entries)
        slots = []
        for group in groups[id(leader)]:
            lead = next((i for i in group.stage_ids if not resolved.is_cpu_stage(i)), group.stage_ids[0])
            choices = [
                AcceleratorChoice(rank, entry, same)
                for rank, entry in enumerate(entries[lead])
                if entry.platform == leader.platform or tied.isdisjoint(group.stage_ids)
                for same in groups[id(leaders[leaders.index(entry)])]
                if (same.stage_ids, same.replicas) == (group.stage_ids, group.replicas)
            ]
            slots.append(LayoutGroup(group.stage_ids, group.replicas, choices))
        platform = leader.platform if tied else None
        found.setdefault((platform, *(slot[:2] for slot in slots)), PodLayout(slots, platform))
    whole = [each for each in found.values() if all(slot.choices for slot in each.slots)]
    return whole or list(found.values())[:1]


def named_accelerators(resolved: ResolvedPipeline, stage_id: int) -> list[Accelerator]:
    own = resolved.spec.options(resolved.stages[stage_id].model_stage).accelerators
    return own or resolved.spec.placement.accelerators


def accelerators(resolved: ResolvedPipeline, stage_id: int) -> list[Accelerator]:
    named = named_accelerators(resolved, stage_id)
    if resolved.is_cpu_stage(stage_id):
        return [entry for entry in named if entry.platform == "cpu"] or [Accelerator(platform="cpu")]
    return named or _shared_entries(resolved)


def _shared_entries(resolved: ResolvedPipeline) -> list[Accelerator]:
    by_default = dict.fromkeys([*resolved.tuned_platforms, *platforms.VENDORS])
    return resolved.spec.placement.accelerators or [Accelerator(platform=platform) for platform in by_default]


def _distinct(entries: list[Accelerator]) -> list[Accelerator]:
    return [entry for index, entry in enumerate(entries) if entry not in entries[:index]]


def _tied(resolved: ResolvedPipeline, leader: Accelerator, entries: dict[int, list[Accelerator]]) -> set[int]:
    tied = {stage_id for edge in resolved.kv_edges(leader) for stage_id in edge}
    if not runtimes.for_pipeline(resolved).mixes_vendors:
        tied |= {stage_id for stage_id, each in entries.items() if any(e.platform != "cpu" for e in each)}
    return tied
