"""Rejects the fields and keys that the native runtime does not have.

The schema allows them, because it must also accept specs for vLLM-Omni.
"""

from collections.abc import Iterator

from omnistage_api import errors
from omnistage_api.errors import MAX_PROBLEMS_OF_A_KIND, Problem
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.cel_rules import NO_ENGINE, ONLY_FOR_CELLS, VLLM_OMNI_ONLY
from omnistage_api.validation import field_paths

_VLLM_OMNI_KEYS = (
    "base_config",
    "pipeline",
    "model_runner",
    "session_mode",
    "duplex_session",
    "active_stream_window",
    "custom_voice_dir",
    "edges",
)


def stage_types(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the stages that have no engine, or a type of output that no native route serves."""
    for index, stage in enumerate(resolved.stages):
        path = f"spec.topology.stages[{index}]"
        if stage.engine is None and stage.execution_type == "llm_generation":
            yield Problem(f"{path}.engine", NO_ENGINE)
        if stage.final_output_type not in (None, "text", "audio", "image", "video"):
            yield Problem(f"{path}.final_output_type", f"{VLLM_OMNI_ONLY}; use text, audio, image or video")


def spec_fields(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the top-level fields of the spec that only cells have."""
    for field in resolved.spec.model_dump(include=set(ONLY_FOR_CELLS), exclude_defaults=True):
        yield Problem(f"spec.{field}", f"{VLLM_OMNI_ONLY}; {ONLY_FOR_CELLS[field].remedy}")


def deploy_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the top-level keys of each deploy layer and overlay that are unknown, or only vLLM-Omni's."""
    for path, layer in field_paths.layers_and_overlays(resolved.spec):
        fields = type(layer).model_fields
        usable = fields.keys() - _VLLM_OMNI_KEYS
        unusable = [key for key in deploy.values(layer) if key not in usable]
        for key in unusable[:MAX_PROBLEMS_OF_A_KIND]:
            if key in fields:
                yield Problem(f"{path}.{key}", f"{VLLM_OMNI_ONLY}; remove it")
            else:
                yield Problem(f"{path}.{key}", f"unknown field; {errors.suggest_or_list(key, usable)}")


def platform_specific_keys(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the keys that would make the graph or the number of replicas depend on the platform."""
    fixed_keys = deploy.DeployStage.model_fields.keys() - deploy.StageEntry.model_fields.keys()
    for path, _, entries in field_paths.all_stage_lists(resolved.spec):
        for index, entry in enumerate(entries):
            written = deploy.values(entry)
            if path != "spec.deploy.stages":
                keys = {*written, *(written.get("runtime") or ()), *(written.get("engine_args") or ())}
                for key in sorted(fixed_keys & keys):
                    message = "cannot vary by platform; set it in spec.deploy.stages"
                    yield Problem(f"{path}[{index}].{key}", message)
            if "async_chunk" in written:
                yield Problem(f"{path}[{index}].async_chunk", f"{VLLM_OMNI_ONLY}; set it in spec.deploy")
    for path, accelerator in field_paths.accelerators(resolved.spec):
        for key in sorted(deploy.values(accelerator.deploy).keys() & {"async_chunk", "connectors"}):
            yield Problem(f"{path}.deploy.{key}", "cannot vary by platform; set it in spec.deploy")
