"""Which obstacles refuse a whole spec. Any other only rules out one accelerator."""

from collections.abc import Iterator

from omnistage_api.errors import Problem
from omnistage_api.resolution import sources
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import field_paths, obstacles
from omnistage_api.validation.obstacles import Obstacle


def native(spec: PipelineSpec) -> Iterator[Problem]:
    """Every value of a native spec is its author's own, so an obstacle on any platform is a mistake."""
    for platform, entry in ((None, None), *field_paths.variants(spec)):
        if found := obstacles.find(spec, platform, entry):
            yield from (each.problem(spec, platform, entry) for each in found)
            return


def upstream(spec: PipelineSpec) -> Iterator[Problem]:
    """A shipped file need not suit every platform, so an overlay's obstacle is borne while others remain."""
    stages_by_entries: dict[str, set[str]] = {}
    for stage in sources.stages(spec):
        owner = stage.model_stage if spec.options(stage.model_stage).accelerators else ""
        stages_by_entries.setdefault(owner, set()).add(stage.model_stage)
    known: dict[str, list[Obstacle]] = {}
    for names in stages_by_entries.values():
        yield from _for_stages(spec, names, field_paths.candidates(spec, min(names)), known)


def _for_stages(
    spec: PipelineSpec, names: set[str], entries: list[Accelerator], known: dict[str, list[Obstacle]]
) -> list[Problem]:
    blocked = []
    for entry in entries:
        if (key := field_paths.sizing_key(entry)) not in known:
            known[key] = obstacles.find(spec, entry.platform, entry)
        found = [each for each in known[key] if any(stage.name in names for stage in each.stages)]
        if not found:
            continue
        if mistakes := _own_mistakes(spec, entry, found):
            return [each.problem(spec, entry.platform, entry) for each in mistakes]
        path = found[0].problem(spec, entry.platform, entry).path
        blocked.append(Problem(path, found[0].sentence(entry.platform)))
    return blocked if len(blocked) == len(entries) else []


def _own_mistakes(spec: PipelineSpec, entry: Accelerator, found: list[Obstacle]) -> list[Obstacle]:
    """Those that are there with no overlay at all, or that the entry's own values bring."""
    plain = {each.message for each in obstacles.find(spec, None)}
    without_entry = obstacles.find(spec, entry.platform) if deploy.values(entry.deploy) else found
    of_platform = {each.message for each in without_entry} - plain
    return [each for each in found if each.message not in of_platform]
