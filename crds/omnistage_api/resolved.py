"""`resolve(spec)`, which returns everything that follows from a spec as one frozen value.

Validation, the operator and the commands all read a `ResolvedPipeline`, and none of them merges deploy values
for itself. The modules of `resolution` do the work. Nothing here does I/O.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

from omnistage_api import Json, platforms, wiring
from omnistage_api.platforms import Platform
from omnistage_api.resolution import cell_splits, edges, graphs, grouping, obstacles, sizing, stage_groups
from omnistage_api.resolution.cell_splits import CellLayout
from omnistage_api.resolution.grouping import PodShape
from omnistage_api.resolution.obstacles import Obstacle
from omnistage_api.resolution.sizing import PipelineSizing, SizedStage
from omnistage_api.resolution.sources import Sources
from omnistage_api.resolution.stage_groups import StageGroup
from omnistage_api.runtimes import RuntimeTraits
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.v1alpha1.topology import TopologyStage

VariantKey = tuple[Platform | None, str]


def resolve(spec: PipelineSpec) -> "ResolvedPipeline":
    """Return the spec's resolved pipeline. Each call with the same spec object returns the same value.

    The loader's checks and the operator's plan therefore share their work. A copy of the spec is resolved
    again.
    """
    resolved: ResolvedPipeline | None = getattr(spec, "_resolved", None)
    if resolved is None:
        resolved = ResolvedPipeline(Sources(spec))
        object.__setattr__(spec, "_resolved", resolved)
    return resolved


def variant_key(platform: Platform | None, entry: Accelerator | None) -> VariantKey:
    """Return a key that is equal for the platforms and entries on which the stages resolve identically."""
    own_values = entry.deploy.model_dump(exclude_defaults=True) if entry else {}
    return platform, repr(own_values)


@dataclass(frozen=True, eq=False)
class ResolvedPipeline:
    """A spec with its runtime, its stage graph, and the sizing and pods of its stages on each accelerator.

    Each part is computed when it is first read, and then kept. Validation relies on that, since it reads a
    part only after the checks that the part depends on. For a spec that `loader.parse` has accepted, any part
    may be read. Callers share the values, and must not change them.
    """

    sources: Sources
    _deploy_values: dict[VariantKey, Json] = field(default_factory=dict, init=False, repr=False)
    _sizings: dict[VariantKey, PipelineSizing] = field(default_factory=dict, init=False, repr=False)
    _obstacles: dict[VariantKey, Sequence[Obstacle]] = field(default_factory=dict, init=False, repr=False)
    _entries: dict[VariantKey, "_ResolvedEntry"] = field(default_factory=dict, init=False, repr=False)

    @property
    def spec(self) -> PipelineSpec:
        return self.sources.spec

    @property
    def runtime(self) -> RuntimeTraits:
        return self.sources.runtime

    @property
    def stages(self) -> Sequence[TopologyStage]:
        """The stages of the topology, in the order of their ids."""
        return self.sources.stages

    @cached_property
    def graph(self) -> wiring.Graph:
        """The stage graph that every pod of a revision reads."""
        return graphs.build(self.sources, self.sizing())

    @cached_property
    def overlay_platforms(self) -> Sequence[Platform]:
        """The platforms for which the deploy spec has an overlay."""
        return tuple(self.deploy_values().get("platforms", ()))

    @cached_property
    def tuned_platforms(self) -> Sequence[Platform]:
        """The accelerator platforms that the deploy spec was written for: CUDA, and those with an overlay."""
        return tuple(name for name in platforms.VENDORS if name == "cuda" or name in self.overlay_platforms)

    def is_cpu_stage(self, stage_id: int) -> bool:
        """Return whether the stage needs no device. The answer is the same on every platform."""
        return self.sizing().stages[stage_id].on_cpu

    def candidate_entries(self, stage_name: str) -> Sequence[Accelerator]:
        """Return the accelerator entries that a stage which needs a device may be placed on."""
        named = self.spec.options(stage_name).accelerators or self.spec.placement.accelerators
        return named or [Accelerator(platform=platform) for platform in platforms.VENDORS]

    def entry_on(self, stage_name: str, platform: Platform) -> Accelerator:
        """Return the stage's first entry for the platform, or else an entry that names only the platform."""
        entries = (entry for entry in self.candidate_entries(stage_name) if entry.platform == platform)
        return next(entries, Accelerator(platform=platform))

    def deploy_values(self, entry: Accelerator | None = None) -> Json:
        """Return the merged deploy file, with the entry's own `deploy` merged last."""
        key = variant_key(None, entry)
        if key not in self._deploy_values:
            self._deploy_values[key] = self.sources.deploy_values_with(entry)
        return self._deploy_values[key]

    def sizing(self, platform: Platform | None = None, entry: Accelerator | None = None) -> PipelineSizing:
        """Return every stage's final values, with the platform's overlay and the entry's `deploy` applied."""
        values = self.deploy_values(entry)
        overlays = values.get("platforms", {})
        # All the platforms that have no overlay share one sizing.
        key = variant_key(platform if platform in overlays else None, entry)
        if key not in self._sizings:
            self._sizings[key] = sizing.derive(self.sources, values, overlays.get(platform, {}))
        return self._sizings[key]

    def placed_sizing(self, entry: Accelerator) -> PipelineSizing:
        """Return the sizing on an entry, where a CPU stage has the `cpu` overlay, whichever pod it is in."""
        return self._resolved_entry(entry).placed_sizing

    def groups(self, entry: Accelerator) -> Sequence[StageGroup]:
        """Return the groups of stages that share a pod on this entry. They may differ between platforms."""
        return self._resolved_entry(entry).groups

    def cell_layout(self, entry: Accelerator) -> CellLayout:
        """Return how a cell is split into pods on this entry."""
        return self._resolved_entry(entry).cell_layout

    def kv_edges(self, entry: Accelerator) -> Set[tuple[int, int]]:
        """Return the edges that carry a KV cache, each as the ids of its sender and its receiver."""
        sized = self.sizing(entry.platform, entry)
        return {(sender.id, receiver.id) for sender, receiver in edges.kv_pairs(sized)}

    def obstacles(self, platform: Platform | None, entry: Accelerator | None = None) -> Sequence[Obstacle]:
        """Return everything that keeps some stage from starting with `sizing(platform, entry)`."""
        key = variant_key(platform, entry)
        if key not in self._obstacles:
            placed_on = entry or Accelerator(platform=platform or "cpu")
            self._obstacles[key] = obstacles.find(
                self.sources,
                self.sizing(platform, entry),
                platform,
                split_conflicts=lambda: self.cell_layout(placed_on).conflicts,
            )
        return self._obstacles[key]

    def obstacle(self, entry: Accelerator) -> str | None:
        """Return a sentence on why the stages that may use this entry cannot run on it in a cluster."""
        relevant = obstacles.relevant_to(self.spec, entry, self.obstacles(entry.platform, entry))
        if relevant:
            return relevant[0].sentence(entry.platform)
        if self.runtime.has_own_connectors:
            return obstacles.shared_memory_between_pods(
                self.spec, self.sizing(), self._resolved_entry(entry).pods
            )
        return None

    def _resolved_entry(self, entry: Accelerator) -> "_ResolvedEntry":
        key = variant_key(entry.platform, entry)
        if key not in self._entries:
            self._entries[key] = _ResolvedEntry(self, entry)
        return self._entries[key]


@dataclass(frozen=True, eq=False)
class _ResolvedEntry:
    """The parts of a resolved pipeline that depend on an entry's platform and on its `deploy`."""

    pipeline: ResolvedPipeline
    entry: Accelerator

    @cached_property
    def placed_sizing(self) -> PipelineSizing:
        sized = self.pipeline.sizing(self.entry.platform, self.entry)
        if self.entry.platform == "cpu" or not any(stage.on_cpu for stage in sized.stages):
            return sized
        on_cpu = self.pipeline.sizing("cpu", self.entry).stages
        stages = [on_cpu[stage.id].without_devices() if stage.on_cpu else stage for stage in sized.stages]
        return sized._replace(stages=stages)

    @cached_property
    def cell_layout(self) -> CellLayout:
        sources = self.pipeline.sources
        return cell_splits.choose_layout(sources, self.entry, self.placed_sizing, self._stages_to_group)

    @cached_property
    def pods(self) -> Sequence[PodShape]:
        layout = self.pipeline.spec.placement.layout
        if self.pipeline.runtime.runs_cells:
            layout = self.cell_layout.layout
        return grouping.pod_shapes(self.pipeline.sources, layout, self._stages_to_group)

    @cached_property
    def groups(self) -> Sequence[StageGroup]:
        sources = self.pipeline.sources
        stages = self.placed_sizing.stages
        return [stage_groups.build(sources, pod, stages, self.entry.platform) for pod in self.pods]

    @property
    def _stages_to_group(self) -> Sequence[SizedStage]:
        # A CPU has no device numbers of its own, so stages share its pods as they would with no overlay.
        if self.entry.platform == "cpu":
            return self.pipeline.sizing(None, self.entry).stages
        return self.placed_sizing.stages
