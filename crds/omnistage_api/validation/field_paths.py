"""Finds the places in a spec where deploy values are written, so that a problem can name its field."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.errors import Problem
from omnistage_api.platforms import Platform
from omnistage_api.resolution.obstacles import Obstacle
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec


class StageList(NamedTuple):
    """One `stages` list of a deploy layer, or of one of its overlays."""

    path: str
    platform: Platform | None
    """The overlay's platform, or None for the layer's own list."""
    entries: Sequence[deploy.StageEntry]


class Variant(NamedTuple):
    """A platform and an accelerator entry, which together select one sizing of the pipeline."""

    platform: Platform | None = None
    entry: Accelerator | None = None


BASE = Variant()
"""The variant with no overlay and no accelerator entry."""


def accelerators(spec: PipelineSpec) -> Iterator[tuple[str, Accelerator]]:
    """Yield every accelerator entry with its path."""
    lists = {"spec.placement": spec.placement.accelerators}
    lists |= {f"spec.stages[{index}]": options.accelerators for index, options in enumerate(spec.stages)}
    for path, entries in lists.items():
        for index, entry in enumerate(entries):
            yield f"{path}.accelerators[{index}]", entry


def default_platforms(resolved: ResolvedPipeline) -> Sequence[Platform]:
    """Return the platforms that a stage is placed on first if it names no accelerators of its own."""
    return () if resolved.spec.placement.accelerators else resolved.tuned_platforms


def variants(resolved: ResolvedPipeline) -> Iterator[Variant]:
    """Yield `BASE`, and then every platform and every entry that has deploy values of its own."""
    yield BASE
    for platform in resolved.overlay_platforms:
        yield Variant(platform)
    for _, entry in accelerators(resolved.spec):
        if deploy.values(entry.deploy):
            yield Variant(entry.platform, entry)


def deploy_layers(spec: PipelineSpec) -> Iterator[tuple[str, deploy.Deploy]]:
    """Yield `spec.deploy` and the `deploy` of every accelerator entry, each with its path."""
    yield "spec.deploy", spec.deploy
    for path, entry in accelerators(spec):
        yield f"{path}.deploy", entry.deploy


def layers_and_overlays(spec: PipelineSpec) -> Iterator[tuple[str, deploy.Deploy | deploy.Overlay]]:
    """Yield every deploy layer followed by its overlays, each with its path."""
    for path, layer in deploy_layers(spec):
        yield path, layer
        for platform, overlay in layer.platforms.items():
            yield f"{path}.platforms.{platform}", overlay


def stage_lists(path: str, layer: deploy.Deploy) -> Iterator[StageList]:
    """Yield the `stages` lists of the layer at `path`."""
    yield StageList(f"{path}.stages", None, layer.stages)
    for platform, overlay in layer.platforms.items():
        yield StageList(f"{path}.platforms.{platform}.stages", platform, overlay.stages)


def all_stage_lists(spec: PipelineSpec) -> Iterator[StageList]:
    for path, layer in deploy_layers(spec):
        yield from stage_lists(path, layer)


def stage_entries(spec: PipelineSpec) -> Iterator[tuple[str, int, Json]]:
    """Yield every mapping that the spec has about a stage: its path, the stage's id, and its keys."""
    for stage_list in all_stage_lists(spec):
        for index, entry in enumerate(stage_list.entries):
            yield f"{stage_list.path}[{index}]", entry.stage_id, deploy.values(entry)
    for stage_id, overrides in spec.stage_overrides.items():
        yield f"spec.stageOverrides.{stage_id}", int(stage_id), deploy.values(overrides)


def stage_path(resolved: ResolvedPipeline, stage_id: int, variant: Variant = BASE) -> str:
    """Return the path of the stage's entry that has the highest precedence in this variant."""
    _, entry_path = _locate(resolved, [stage_id], variant)
    return entry_path


def obstacle_problem(resolved: ResolvedPipeline, obstacle: Obstacle, variant: Variant) -> Problem:
    """Return the obstacle as a problem, at the place where its stages are sized in this variant."""
    list_path, entry_path = _locate(resolved, [stage.id for stage in obstacle.stages], variant)
    return Problem(f"{entry_path}.{obstacle.key}" if obstacle.key else list_path, obstacle.message)


def entry_problem(resolved: ResolvedPipeline, obstacle: Obstacle, entry: Accelerator) -> Problem:
    """Return the obstacle as a problem whose message also names the entry's platform."""
    problem = obstacle_problem(resolved, obstacle, Variant(entry.platform, entry))
    return Problem(problem.path, obstacle.sentence(entry.platform))


def _locate(resolved: ResolvedPipeline, stage_ids: Sequence[int], variant: Variant) -> tuple[str, str]:
    """Return the paths of the highest-precedence list with one of the stages, and of that stage's entry."""
    spec = resolved.spec
    for stage_id in stage_ids:
        if str(stage_id) in spec.stage_overrides:
            return "spec.stageOverrides", f"spec.stageOverrides.{stage_id}"
    lists: list[StageList] = []
    for path, entry in accelerators(spec):
        if entry is variant.entry:
            lists += stage_lists(f"{path}.deploy", entry.deploy)
    lists += stage_lists("spec.deploy", spec.deploy)
    overlays = [stage_list for stage_list in lists if stage_list.platform == variant.platform]
    plain = [stage_list for stage_list in lists if stage_list.platform is None]
    for stage_list in (*overlays, *plain):
        for index, stage_entry in enumerate(stage_list.entries):
            if stage_entry.stage_id in stage_ids:
                return stage_list.path, f"{stage_list.path}[{index}]"
    file = resolved.sources.base_file or "spec.deploy"
    return "spec.deploy", f"{file}: stages[{stage_ids[0]}]"
