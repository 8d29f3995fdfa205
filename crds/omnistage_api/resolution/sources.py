"""Where a spec's runtime, stages and deploy values come from: the spec itself, or the catalogue."""

from omnistage_api import Json, catalogue, presets
from omnistage_api.resolution import merging, parallelism
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec, Runtime
from omnistage_api.v1alpha1.topology import TopologyStage


def runtime(spec: PipelineSpec) -> Runtime:
    return spec.runtime or ("native" if spec.topology else "vllm-omni")


def pipeline_name(spec: PipelineSpec) -> str | None:
    """As upstream knows it."""
    if spec.topology:
        return None
    if named := spec.pipeline or spec.deploy.pipeline:
        return presets.upstream_name(named, catalogue.for_spec(spec).presets)
    base = catalogue.for_spec(spec).files.get(spec.deploy.base_config or "")
    return base.pipeline if base else None


def catalogued(spec: PipelineSpec) -> catalogue.Pipeline | None:
    name = pipeline_name(spec)
    return catalogue.for_spec(spec).pipelines.get(name) if name else None


def base_file(spec: PipelineSpec) -> str | None:
    """The shipped file under the spec's own values. As upstream, a deploy spec replaces the default one."""
    known = catalogued(spec)
    return known.deploy if known and not deploy.values(spec.deploy) else spec.deploy.base_config


def deploy_values(spec: PipelineSpec, entry: Accelerator | None = None) -> Json:
    """One deploy file that says what the `base_config`, the preset, the spec and the entry's `deploy` say."""
    base, known = base_file(spec), catalogue.for_spec(spec)
    preset = presets.values(spec.pipeline or spec.deploy.pipeline, known.presets)
    under = merging.with_shipped_base(preset | ({"base_config": base} if base else {}), known)
    values = merging.inherit(under, deploy.values(spec.deploy))
    return merging.inherit(values, deploy.values(entry.deploy)) if entry else values


def stages(spec: PipelineSpec) -> list[TopologyStage]:
    if source := spec.topology or catalogued(spec):
        return list(source.stages)
    entries = {entry["stage_id"]: entry for entry in deploy_values(spec).get("stages", ())}
    return [_guessed(n, entries.get(n, {})) for n in range(max(entries, default=0) + 1)]


def _guessed(stage_id: int, entry: Json) -> TopologyStage:
    """A stage that only the deploy spec tells of. Its kind matters here only for counting its devices."""
    keys = {*entry, *(entry.get("engine_args") or ()), *(entry.get("engine_extras") or ())}
    return TopologyStage(
        stage_id=stage_id,
        model_stage=f"stage-{stage_id}",
        execution_type="diffusion" if keys & parallelism.DIFFUSION_KEYS else "llm_ar",
        input_sources=[stage_id - 1] if stage_id else [],
    )
