"""The part of the catalogue that one spec uses.

It is stored with the spec, so that a later release with a different catalogue resolves it to the same pods.
"""

from typing import Self

from pydantic import BaseModel

from omnistage_api import catalogue, presets
from omnistage_api.resolution.sources import Sources
from omnistage_api.v1alpha1.pipeline import PipelineSpec


class CatalogueSnapshot(BaseModel, frozen=True):
    """The pipeline, deploy files and preset that a spec refers to, as they were when it was stored."""

    version: str
    stage_keys: list[str]
    pipelines: dict[str, catalogue.CataloguePipeline]
    files: dict[str, catalogue.DeployFile]
    presets: dict[str, presets.Preset]

    @classmethod
    def of(cls, spec: PipelineSpec) -> Self:
        """Return the snapshot of the catalogue that the spec resolves against."""
        sources = Sources(spec)
        known = sources.catalogue
        pipeline = sources.catalogue_pipeline
        files = {}
        for file in (spec.deploy.base_config, pipeline.deploy if pipeline else None):
            while file:
                files[file] = known.files[file]
                file = files[file].values.get("base_config")
        written_name = spec.pipeline or spec.deploy.pipeline
        return cls(
            version=known.version,
            stage_keys=sorted(known.stage_keys),
            pipelines={str(sources.pipeline_name): pipeline} if pipeline else {},
            files=files,
            presets={name: preset for name, preset in known.presets.items() if name == written_name},
        )

    def over(self, current: catalogue.Catalogue, spec: PipelineSpec) -> catalogue.Catalogue:
        """Return `current` with the snapshot's entries in place of its own.

        The result is for resolving `spec`, and later edits of `spec`. If the spec names a pipeline that was
        added to the catalogue after the snapshot, that pipeline is left out.
        """
        named = {spec.pipeline, spec.deploy.pipeline}
        others = {name: pipeline for name, pipeline in current.pipelines.items() if name not in named}
        return current._replace(
            version=self.version,
            stage_keys=frozenset(self.stage_keys),
            pipelines=others | self.pipelines,
            files=current.files | self.files,
            presets=current.presets | self.presets,
        )
