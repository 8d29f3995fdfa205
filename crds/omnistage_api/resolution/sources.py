"""Where a spec's stages and deploy values come from: the spec itself, or the catalogue."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from omnistage_api import Json, catalogue, presets, runtimes
from omnistage_api.catalogue import Catalogue, CataloguePipeline
from omnistage_api.resolution import merging, parallelism
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.v1alpha1.topology import TopologyStage


@dataclass(frozen=True, eq=False)
class Sources:
    """A spec together with what it takes from the catalogue, before any platform is chosen."""

    spec: PipelineSpec

    @cached_property
    def runtime(self) -> runtimes.RuntimeTraits:
        return runtimes.for_spec(self.spec)

    @cached_property
    def catalogue(self) -> Catalogue:
        return catalogue.for_spec(self.spec)

    @cached_property
    def pipeline_name(self) -> str | None:
        """The name by which vLLM-Omni knows the pipeline. A spec with its own topology has none."""
        spec = self.spec
        if spec.topology:
            return None
        if named := spec.pipeline or spec.deploy.pipeline:
            return presets.vllm_omni_name(named, self.catalogue.presets)
        base = self.catalogue.files.get(spec.deploy.base_config or "")
        return base.pipeline if base else None

    @cached_property
    def catalogue_pipeline(self) -> CataloguePipeline | None:
        """The catalogue's entry for the pipeline, if it has one."""
        return self.catalogue.pipelines.get(self.pipeline_name) if self.pipeline_name else None

    @cached_property
    def base_file(self) -> str | None:
        """The shipped deploy file that the spec's own values are merged into.

        As in vLLM-Omni, a deploy spec replaces the pipeline's default file unless it has a `base_config`.
        """
        if self.catalogue_pipeline and not deploy.values(self.spec.deploy):
            return self.catalogue_pipeline.deploy
        return self.spec.deploy.base_config

    @cached_property
    def deploy_values(self) -> Json:
        """One deploy file that merges the `base_config`, the preset and `spec.deploy`, in that order."""
        spec = self.spec
        preset = presets.values(spec.pipeline or spec.deploy.pipeline, self.catalogue.presets)
        base = {"base_config": self.base_file} if self.base_file else {}
        inherited = merging.with_shipped_base(preset | base, self.catalogue)
        return merging.inherit(inherited, deploy.values(spec.deploy))

    def deploy_values_with(self, entry: Accelerator | None) -> Json:
        """Return `deploy_values` with the entry's own `deploy` merged in."""
        if entry is None:
            return self.deploy_values
        return merging.inherit(self.deploy_values, deploy.values(entry.deploy))

    @cached_property
    def listed_stage_ids(self) -> Set[int]:
        """The stages that have an entry in `deploy_values`."""
        return merging.stages_by_id(self.deploy_values).keys()

    @cached_property
    def stages(self) -> Sequence[TopologyStage]:
        """The stages of the spec's topology or the catalogue's.

        If there is neither, the stages are inferred from the deploy spec.
        """
        if source := self.spec.topology or self.catalogue_pipeline:
            return source.stages
        entries = merging.stages_by_id(self.deploy_values)
        count = max(entries, default=0) + 1
        return [_inferred_stage(stage_id, entries.get(stage_id, {})) for stage_id in range(count)]

    def model_and_revision(self, stage: TopologyStage) -> tuple[str, str]:
        """Return the model that the topology gives a stage, and that model's revision."""
        if stage.model:
            return stage.model, stage.model_revision or "main"
        return self.spec.model, stage.model_revision or self.spec.model_revision


def _inferred_stage(stage_id: int, entry: Json) -> TopologyStage:
    """Return a stage that only the deploy spec describes. Its type is used only to count its devices."""
    keys = {*entry, *(entry.get("engine_args") or ()), *(entry.get("engine_extras") or ())}
    return TopologyStage(
        stage_id=stage_id,
        model_stage=f"stage-{stage_id}",
        execution_type="diffusion" if keys & parallelism.DIFFUSION_KEYS else "llm_ar",
        input_sources=[stage_id - 1] if stage_id else [],
    )
