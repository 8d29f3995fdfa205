"""The checks that only a spec for the `vllm-omni` runtime needs."""

from collections.abc import Iterator

from omnistage_api import catalogue, errors
from omnistage_api.contract import processor_names
from omnistage_api.errors import Problem
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import topology
from omnistage_api.validation import field_paths

# The fields of a topology's stage that only the native runtime has, each with what to do instead.
_NATIVE_FIELDS = {
    "engine": "remove it",
    "input_type": "remove it",
    "parts": "remove it",
    "model": "set model in this stage's entry in spec.deploy.stages",
    "model_revision": "set revision in this stage's entry in spec.deploy.stages",
    "model_subdir": "set it in this stage's entry in spec.deploy.stages",
    "sampling_constraints": "set default_sampling_params in spec.deploy.stages",
    **dict.fromkeys(processor_names.FIELDS.values(), "remove it"),
}


def deploy_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the problems of `base_config`, `pipeline` and `stage_args` in every deploy layer."""
    spec = resolved.spec
    known = resolved.sources.catalogue
    base = spec.deploy.base_config
    if base and base not in known.files:
        suggestion = errors.did_you_mean(base.rpartition("/")[2], known.files)
        remedy = suggestion or "`omnistage catalog --files` lists them."
        yield Problem(
            "spec.deploy.base_config",
            f"vLLM-Omni {known.version} ships no such file; {remedy} "
            "To use your own file, convert it with `omnistage import`",
        )
    named = spec.deploy.pipeline
    if spec.pipeline and named and not catalogue.same_pipeline(spec.pipeline, named):
        yield Problem("spec.deploy.pipeline", f"spec.pipeline is {spec.pipeline!r}; make the two agree")
    for path, layer in field_paths.deploy_layers(spec):
        if "stage_args" in (layer.model_extra or {}):
            message = "this is the older format; convert it with `omnistage import`"
            yield Problem(f"{path}.stage_args", message)
        for key in ("base_config", "pipeline"):
            if layer is not spec.deploy and getattr(layer, key):
                yield Problem(f"{path}.{key}", "cannot vary by accelerator; set it in spec.deploy")


def topology_fields(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the fields of a written topology that would have no effect.

    vLLM-Omni's topologies are code. A topology in the spec only describes vLLM-Omni's topology, and cannot
    change it.
    """
    if not resolved.spec.topology:
        return
    for index, stage in enumerate(resolved.stages):
        for key in stage.model_dump(include=set(_NATIVE_FIELDS), exclude_defaults=True):
            path = f"spec.topology.stages[{index}].{key}"
            yield Problem(path, f"only the native runtime has this; {_NATIVE_FIELDS[key]}")


def stage_list(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield a problem if the last stage has no output, or if inferred stages have a gap in their ids."""
    if resolved.spec.topology:
        if not resolved.stages[-1].final_output:
            yield Problem("spec.topology.stages", topology.NO_FINAL_OUTPUT)
    elif not resolved.sources.catalogue_pipeline:
        listed = resolved.sources.listed_stage_ids
        if missing := set(range(max(listed, default=0))) - listed:
            yield Problem("spec.deploy.stages", f"stages are numbered from 0; add stage_id {min(missing)}")
