"""The ways in which a pipeline's stages can be grouped into pods, best first.

There may be several, because an overlay can change which stages share a device, and because stages that pass
KV cache, like all those of one vLLM-Omni cell, must have one vendor.
"""

from typing import NamedTuple

from omnistage_api import platforms, resolve
from omnistage_api.resolution import stage_groups
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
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


def for_spec(spec: PipelineSpec) -> list[PodLayout]:
    """Never empty. If vendors cannot agree, its one arrangement has a slot with no choice."""
    count = len(resolve.stages(spec))
    entries = {stage_id: accelerators(spec, stage_id) for stage_id in range(count)}
    leaders = _distinct([*_shared_entries(spec), *(entry for each in entries.values() for entry in each)])
    groups = {id(entry): resolve.groups(spec, entry) for entry in leaders}
    found: dict[object, PodLayout] = {}
    for leader in leaders:
        tied = _tied(spec, leader, entries)
        slots = []
        for group in groups[id(leader)]:
            lead = next((i for i in group.stage_ids if not resolve.is_cpu_stage(spec, i)), group.stage_ids[0])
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


def tuned_platforms(spec: PipelineSpec) -> list[platforms.Platform]:
    """The accelerators that the deploy spec was written for."""
    overlays = resolve.overlay_platforms(spec)
    return [name for name in platforms.VENDORS if name == "cuda" or name in overlays]


def named_accelerators(spec: PipelineSpec, stage_id: int) -> list[Accelerator]:
    own = spec.options(resolve.stages(spec)[stage_id].model_stage).accelerators
    return own or spec.placement.accelerators


def accelerators(spec: PipelineSpec, stage_id: int) -> list[Accelerator]:
    named = named_accelerators(spec, stage_id)
    if resolve.is_cpu_stage(spec, stage_id):
        return [entry for entry in named if entry.platform == "cpu"] or [Accelerator(platform="cpu")]
    return named or _shared_entries(spec)


def _shared_entries(spec: PipelineSpec) -> list[Accelerator]:
    by_default = dict.fromkeys([*tuned_platforms(spec), *platforms.VENDORS])
    return spec.placement.accelerators or [Accelerator(platform=platform) for platform in by_default]


def _distinct(entries: list[Accelerator]) -> list[Accelerator]:
    return [entry for index, entry in enumerate(entries) if entry not in entries[:index]]


def _tied(spec: PipelineSpec, leader: Accelerator, entries: dict[int, list[Accelerator]]) -> set[int]:
    tied = {stage_id for edge in resolve.kv_edges(spec, leader) for stage_id in edge}
    if not runtimes.for_spec(spec).mixes_vendors:
        tied |= {stage_id for stage_id, each in entries.items() if any(e.platform != "cpu" for e in each)}
    return tied
