"""`resolve(spec)` and its result, from which the operator and the commands read what a spec means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from omnistage_api import platforms, runtimes, wiring
from omnistage_api.platforms import Platform
from omnistage_api.resolution import sizing, sources, views
from omnistage_api.resolution.sizing import Sized
from omnistage_api.resolution.stage_groups import StageGroup
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.v1alpha1.topology import TopologyStage
from omnistage_api.validation import field_paths


@dataclass(frozen=True, eq=False)
class ResolvedPipeline:
    """A spec with everything that follows from it."""

    spec: PipelineSpec

    @property
    def runtime(self) -> runtimes.RuntimeTraits:
        return runtimes.for_spec(self.spec)

    @cached_property
    def stages(self) -> Sequence[TopologyStage]:
        return sources.stages(self.spec)

    @cached_property
    def pipeline_name(self) -> str | None:
        return sources.pipeline_name(self.spec)

    @cached_property
    def graph(self) -> wiring.Graph:
        return views.graph(self.spec)

    @cached_property
    def overlay_platforms(self) -> set[Platform]:
        return views.overlay_platforms(self.spec)

    @cached_property
    def tuned_platforms(self) -> Sequence[Platform]:
        """The accelerator platforms that the deploy spec was written for."""
        return [name for name in platforms.VENDORS if name == "cuda" or name in self.overlay_platforms]

    def is_cpu_stage(self, stage_id: int) -> bool:
        return views.is_cpu_stage(self.spec, stage_id)

    def sizing(self, platform: Platform | None = None, entry: Accelerator | None = None) -> Sized:
        return sizing.of(self.spec, platform, entry)

    def placed_sizing(self, entry: Accelerator) -> Sized:
        return sizing.placed(self.spec, entry)

    def groups(self, entry: Accelerator) -> Sequence[StageGroup]:
        return views.groups(self.spec, entry)

    def kv_edges(self, entry: Accelerator) -> set[tuple[int, int]]:
        return views.kv_edges(self.spec, entry)

    def obstacle(self, entry: Accelerator) -> str | None:
        return views.obstacle(self.spec, entry)

    def entry_on(self, stage_name: str, platform: Platform) -> Accelerator:
        return field_paths.entry_on(self.spec, stage_name, platform)


def resolve(spec: PipelineSpec) -> ResolvedPipeline:
    """Return the resolved pipeline of a spec."""
    return ResolvedPipeline(spec)
