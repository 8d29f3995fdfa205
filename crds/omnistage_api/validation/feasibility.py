"""Decides which obstacles reject a whole spec. Any other obstacle only rules out one accelerator entry."""

from collections.abc import Iterator, Sequence, Set

from omnistage_api.errors import Problem
from omnistage_api.resolution.obstacles import Obstacle
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_api.validation import field_paths
from omnistage_api.validation.field_paths import Variant


def on_every_platform(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the obstacles of the first variant that has any.

    This is the rule for a native spec. Its author wrote every value, so any obstacle is a mistake.
    """
    for variant in field_paths.variants(resolved):
        if found := resolved.obstacles(*variant):
            for obstacle in found:
                yield field_paths.obstacle_problem(resolved, obstacle, variant)
            return


def on_some_platform(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the obstacles that the author caused, and those that leave a stage no entry to run on.

    This is the rule for vLLM-Omni, whose shipped deploy files do not have to suit every platform.
    """
    # The stages that use `placement.accelerators` are checked together, under the key None.
    names_by_entry_list: dict[str | None, set[str]] = {}
    for stage in resolved.stages:
        name = stage.model_stage
        key = name if resolved.spec.options(name).accelerators else None
        names_by_entry_list.setdefault(key, set()).add(name)
    for names in names_by_entry_list.values():
        yield from _for_stages(resolved, names, resolved.candidate_entries(min(names)))


def _for_stages(resolved: ResolvedPipeline, names: Set[str], entries: Sequence[Accelerator]) -> list[Problem]:
    blocked = []
    for entry in entries:
        found = [
            obstacle
            for obstacle in resolved.obstacles(entry.platform, entry)
            if any(stage.name in names for stage in obstacle.stages)
        ]
        if not found:
            continue
        if mistakes := _not_caused_by_overlay(resolved, entry, found):
            variant = Variant(entry.platform, entry)
            return [field_paths.obstacle_problem(resolved, mistake, variant) for mistake in mistakes]
        blocked.append(field_paths.entry_problem(resolved, found[0], entry))
    return blocked if len(blocked) == len(entries) else []


def _not_caused_by_overlay(
    resolved: ResolvedPipeline, entry: Accelerator, found: Sequence[Obstacle]
) -> list[Obstacle]:
    """Return the obstacles that exist with no overlay at all, or that the entry's own `deploy` causes."""
    without_overlay = {obstacle.message for obstacle in resolved.obstacles(None)}
    with_overlay = {obstacle.message for obstacle in resolved.obstacles(entry.platform)}
    from_overlay = with_overlay - without_overlay
    return [obstacle for obstacle in found if obstacle.message not in from_overlay]
