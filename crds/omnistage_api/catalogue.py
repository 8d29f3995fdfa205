"""The pipelines and deploy files that vLLM-Omni ships, as data, so that nothing here has to import it.

`make catalogue` writes the file. Its values are shared between callers, and must never be changed.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

from omnistage_api import Json, errors, presets
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.v1alpha1.topology import TopologyStage

FILE = Path(__file__).with_name("catalogue.json")


class Pipeline(NamedTuple):
    model_type: str
    """The same for two names of one pipeline."""
    architecture: str
    deploy: str | None
    """The file that sizes it when a user gives none."""
    chunk_senders: list[int]
    """The stages that can stream chunks to the next."""
    payload_senders: list[int]
    """Those that hand the next their whole output through a connector, when they do not stream."""
    kv: list[Json | None]
    """Each stage's `omni_kv_config`, where the topology fixes it."""
    stages: list[TopologyStage]


class DeployFile(NamedTuple):
    pipeline: str
    values: Json


class Catalogue(NamedTuple):
    version: str
    stage_keys: frozenset[str]
    """The keys that upstream's deploy stage has a field for. Any other is one of its `engine_extras`."""
    engine_keys: frozenset[str]
    """Every key that a stage or its engine is known to take."""
    duplex_keys: frozenset[str]
    connectors: frozenset[str]
    pipelines: dict[str, Pipeline]
    files: dict[str, DeployFile]
    presets: dict[str, presets.Preset]


class _PinnedSpec(PipelineSpec):
    _catalogue: Catalogue


@functools.cache
def current() -> Catalogue:
    data = json.loads(FILE.read_bytes())
    return Catalogue(
        version=data["version"],
        stage_keys=frozenset(data["stage_keys"]),
        engine_keys=frozenset(data["stage_keys"] + data["engine_keys"]),
        duplex_keys=frozenset(data["duplex_keys"]),
        connectors=frozenset(data["connectors"]),
        pipelines={
            name: Pipeline(**entry | {"stages": [TopologyStage(**stage) for stage in entry["stages"]]})
            for name, entry in data["pipelines"].items()
        },
        files={name: DeployFile(**entry) for name, entry in data["files"].items()},
        presets=presets.ALL,
    )


def pinned(spec: PipelineSpec, known: Catalogue) -> PipelineSpec:
    """The same spec, to be resolved against this catalogue in place of today's. So are its copies."""
    copy = _PinnedSpec.model_construct(spec.model_fields_set, **dict(spec))
    copy._catalogue = known
    return copy


def for_spec(spec: PipelineSpec) -> Catalogue:
    return spec._catalogue if isinstance(spec, _PinnedSpec) else current()


def names() -> list[str]:
    """All that `spec.pipeline` may be without more ado: upstream's pipelines, and the presets over them."""
    return sorted([*current().pipelines, *presets.ALL])


def same_pipeline(first: str, second: str) -> bool:
    pipelines, both = current().pipelines, map(presets.upstream_name, (first, second))
    return len({pipelines[name].model_type if name in pipelines else name for name in both}) == 1


def lacks(name: str) -> str:
    """Says that there is no such pipeline, and what to do. It ends with its own punctuation."""
    remedy = errors.did_you_mean(name, names()) or "`omnistage catalog` lists them."
    return f"vLLM-Omni {current().version} has no pipeline {name!r}; {remedy}"
