"""The places in a spec where deploy values are written, so that a problem can point at its line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json, platforms
from omnistage_api.resolution import sources
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec

MAX_ENTRY_DEPLOYS = 16


class StageList(NamedTuple):
    path: str
    platform: platforms.Platform | None
    entries: Sequence[deploy.Sizing]


def accelerators(spec: PipelineSpec) -> Iterator[tuple[str, Accelerator]]:
    owners = {"spec.placement": spec.placement.accelerators}
    owners |= {f"spec.stages[{index}]": options.accelerators for index, options in enumerate(spec.stages)}
    for owner, entries in owners.items():
        for index, entry in enumerate(entries):
            yield f"{owner}.accelerators[{index}]", entry


def sizing_key(entry: Accelerator) -> str:
    """Equal for entries on which the stages resolve alike, so that the work is done once."""
    return entry.model_dump_json(include={"platform", "deploy"}, exclude_defaults=True)


def candidates(spec: PipelineSpec, stage_name: str) -> list[Accelerator]:
    """The entries that a stage with a device may be placed on."""
    named = spec.options(stage_name).accelerators or spec.placement.accelerators
    return named or [Accelerator(platform=platform) for platform in platforms.VENDORS]


def entry_on(spec: PipelineSpec, stage_name: str, platform: platforms.Platform) -> Accelerator:
    """For a machine that has only this platform: the stage's first entry for it, or else a bare one."""
    entries = (each for each in candidates(spec, stage_name) if each.platform == platform)
    return next(entries, Accelerator(platform=platform))


def default_platforms(spec: PipelineSpec) -> list[platforms.Platform]:
    """Where a stage that names no accelerators goes first: those that the deploy spec was written for."""
    if spec.placement.accelerators:
        return []
    overlaid = sources.deploy_values(spec).get("platforms", ())
    return [platform for platform in platforms.VENDORS if platform == "cuda" or platform in overlaid]


def variants(spec: PipelineSpec) -> Iterator[tuple[platforms.Platform, Accelerator | None]]:
    """Every platform and entry that has deploy values of its own."""
    for platform in sources.deploy_values(spec).get("platforms", ()):
        yield platform, None
    for _, entry in accelerators(spec):
        if deploy.values(entry.deploy):
            yield entry.platform, entry


def deploys(spec: PipelineSpec) -> Iterator[tuple[str, deploy.Deploy]]:
    yield "spec.deploy", spec.deploy
    for path, entry in accelerators(spec):
        yield f"{path}.deploy", entry.deploy


def parts(path: str, layer: deploy.Deploy) -> Iterator[tuple[str, deploy.Deploy | deploy.Overlay]]:
    yield path, layer
    for platform, overlay in layer.platforms.items():
        yield f"{path}.platforms.{platform}", overlay


def stage_lists(path: str, layer: deploy.Deploy) -> Iterator[StageList]:
    yield StageList(f"{path}.stages", None, layer.stages)
    for platform, overlay in layer.platforms.items():
        yield StageList(f"{path}.platforms.{platform}.stages", platform, overlay.stages)


def all_stage_lists(spec: PipelineSpec) -> Iterator[StageList]:
    for path, layer in deploys(spec):
        yield from stage_lists(path, layer)


def entries(spec: PipelineSpec) -> Iterator[tuple[str, int, Json]]:
    """Everything that the author wrote about a stage: its path, the stage's id, and the keys."""
    for path, _, listed in all_stage_lists(spec):
        for index, entry in enumerate(listed):
            yield f"{path}[{index}]", entry.stage_id, deploy.values(entry)
    for stage_id, overrides in spec.stage_overrides.items():
        yield f"spec.stageOverrides.{stage_id}", int(stage_id), deploy.values(overrides)


def locate(
    spec: PipelineSpec, platform: platforms.Platform | None, entry: Accelerator | None, ids: Sequence[int]
) -> tuple[str, str]:
    """The topmost list that sizes one of these stages, and that stage's entry in it."""
    for stage_id in ids:
        if str(stage_id) in spec.stage_overrides:
            return "spec.stageOverrides", f"spec.stageOverrides.{stage_id}"
    own = [(f"{path}.deploy", each.deploy) for path, each in accelerators(spec) if each is entry]
    lists = [each for layer in (*own, ("spec.deploy", spec.deploy)) for each in stage_lists(*layer)]
    for wanted in (platform, None):
        for path, _, entries in (each for each in lists if each.platform == wanted):
            for index, sizing in enumerate(entries):
                if sizing.stage_id in ids:
                    return path, f"{path}[{index}]"
    shipped = sources.base_file(spec) or "spec.deploy"
    return "spec.deploy", f"{shipped}: stages[{ids[0]}]"
