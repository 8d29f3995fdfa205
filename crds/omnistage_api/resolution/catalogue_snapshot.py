"""The part of the catalogue that one spec draws on.

Stored beside the spec, it lets a later release, whose catalogue has moved on, resolve it to the same pods.
"""

from typing import Self

from pydantic import BaseModel

from omnistage_api import catalogue, presets
from omnistage_api.resolution import sources
from omnistage_api.v1alpha1.pipeline import PipelineSpec


class CatalogueSnapshot(BaseModel, frozen=True):
    version: str
    stage_keys: list[str]
    pipelines: dict[str, catalogue.Pipeline]
    files: dict[str, catalogue.DeployFile]
    presets: dict[str, presets.Preset]

    @classmethod
    def of(cls, spec: PipelineSpec) -> Self:
        known, name = catalogue.for_spec(spec), spec.pipeline or spec.deploy.pipeline
        pipeline, files = sources.catalogued(spec), {}
        for file in (spec.deploy.base_config, pipeline.deploy if pipeline else None):
            while file:
                files[file] = known.files[file]
                file = files[file].values.get("base_config")
        return cls(
            version=known.version,
            stage_keys=sorted(known.stage_keys),
            pipelines={str(sources.pipeline_name(spec)): pipeline} if pipeline else {},
            files=files,
            presets={key: preset for key, preset in known.presets.items() if key == name},
        )

    def over(self, today: catalogue.Catalogue, spec: PipelineSpec) -> catalogue.Catalogue:
        """For `spec` and its edits. A pipeline that the catalogue has gained since stays unknown to it."""
        gained = {spec.pipeline, spec.deploy.pipeline}
        pipelines = {name: each for name, each in today.pipelines.items() if name not in gained}
        return today._replace(
            version=self.version,
            stage_keys=frozenset(self.stage_keys),
            pipelines=pipelines | self.pipelines,
            files=today.files | self.files,
            presets=today.presets | self.presets,
        )
