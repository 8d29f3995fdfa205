"""The catalogue: a copy of the pipelines and deploy files that vLLM-Omni ships.

With this copy, Omnistage does not have to import vLLM-Omni. `make catalogue` writes `catalogue.json`. The
catalogue's values are shared between callers, and must never be changed.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

from omnistage_api import Json, errors, presets
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.v1alpha1.topology import TopologyStage

FILE = Path(__file__).with_name("catalogue.json")


class CataloguePipeline(NamedTuple):
    """One of vLLM-Omni's pipelines."""

    model_type: str
    """vLLM-Omni's identifier of the pipeline. Two names for the same pipeline have the same `model_type`."""
    architecture: str
    deploy: str | None
    """The name of its default deploy file."""
    chunk_senders: list[int]
    """The stages that can stream chunks to the next."""
    payload_senders: list[int]
    """The stages that send their whole output to the next through a connector, when they do not stream."""
    kv: list[Json | None]
    """Each stage's `omni_kv_config`, where the topology fixes it."""
    stages: list[TopologyStage]


class DeployFile(NamedTuple):
    """A deploy file that vLLM-Omni ships, with the name of the pipeline that it is for."""

    pipeline: str
    values: Json


class Catalogue(NamedTuple):
    """What Omnistage knows about one release of vLLM-Omni."""

    version: str
    stage_keys: frozenset[str]
    """The keys that vLLM-Omni's deploy stage has a field for. Any other key goes into the stage's
    `engine_extras`."""
    engine_keys: frozenset[str]
    """Every key that a stage or its engine is known to take."""
    duplex_keys: frozenset[str]
    connectors: frozenset[str]
    pipelines: dict[str, CataloguePipeline]
    files: dict[str, DeployFile]
    presets: dict[str, presets.Preset]


class _PinnedSpec(PipelineSpec):
    _catalogue: Catalogue


@functools.cache
def current() -> Catalogue:
    """Return the catalogue that this release of Omnistage ships."""
    data = json.loads(FILE.read_bytes())
    return Catalogue(
        version=data["version"],
        stage_keys=frozenset(data["stage_keys"]),
        engine_keys=frozenset(data["stage_keys"] + data["engine_keys"]),
        duplex_keys=frozenset(data["duplex_keys"]),
        connectors=frozenset(data["connectors"]),
        pipelines={name: _pipeline(entry) for name, entry in data["pipelines"].items()},
        files={name: DeployFile(**entry) for name, entry in data["files"].items()},
        presets=presets.ALL,
    )


def _pipeline(entry: Json) -> CataloguePipeline:
    stages = [TopologyStage(**stage) for stage in entry["stages"]]
    return CataloguePipeline(**entry)._replace(stages=stages)


def pinned(spec: PipelineSpec, known: Catalogue) -> PipelineSpec:
    """Return a copy of the spec that resolves against `known`. Further copies also resolve against it."""
    copy = _PinnedSpec.model_construct(spec.model_fields_set, **dict(spec))
    copy._catalogue = known
    return copy


def for_spec(spec: PipelineSpec) -> Catalogue:
    """Return the catalogue that the spec resolves against."""
    return spec._catalogue if isinstance(spec, _PinnedSpec) else current()


def names() -> list[str]:
    """Return the known values of `spec.pipeline`: vLLM-Omni's pipelines, and the presets."""
    return sorted([*current().pipelines, *presets.ALL])


def same_pipeline(first: str, second: str) -> bool:
    """Return whether two names of pipelines or presets stand for the same pipeline of vLLM-Omni."""
    return _model_type(first) == _model_type(second)


def _model_type(name: str) -> str:
    vllm_omni_name = presets.vllm_omni_name(name)
    pipeline = current().pipelines.get(vllm_omni_name)
    return pipeline.model_type if pipeline else vllm_omni_name


def no_such_pipeline(name: str) -> str:
    """Return the message for an unknown pipeline, with a remedy. It ends with its own punctuation."""
    remedy = errors.did_you_mean(name, names()) or "`omnistage catalog` lists them."
    return f"vLLM-Omni {current().version} has no pipeline {name!r}; {remedy}"
