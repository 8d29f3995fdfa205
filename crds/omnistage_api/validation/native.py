"""What the native runtime asks of a spec beyond the schema, which also has to admit vLLM-Omni's files."""

from collections.abc import Iterator

from omnistage_api import errors
from omnistage_api.contract import native_connectors
from omnistage_api.errors import Problem
from omnistage_api.resolution import sources
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.cel_rules import NO_ENGINE, ONLY_FOR_CELLS, UPSTREAM_ONLY
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.validation import field_paths

_UPSTREAM_KEYS = (
    "base_config",
    "pipeline",
    "model_runner",
    "session_mode",
    "duplex_session",
    "active_stream_window",
    "custom_voice_dir",
    "edges",
)
_MAX_UNKNOWN = 20


def fields(spec: PipelineSpec) -> Iterator[Problem]:
    written = spec.model_dump(include=set(ONLY_FOR_CELLS), exclude_defaults=True)
    for field in written:
        yield Problem(f"spec.{field}", f"{UPSTREAM_ONLY}; {ONLY_FOR_CELLS[field][1]}")


def keys(spec: PipelineSpec) -> Iterator[Problem]:
    for path, layer in field_paths.deploys(spec):
        for at, part in field_paths.parts(path, layer):
            usable = type(part).model_fields.keys() - _UPSTREAM_KEYS
            for key in [key for key in deploy.values(part) if key not in usable][:_MAX_UNKNOWN]:
                if key in type(part).model_fields:
                    yield Problem(f"{at}.{key}", f"{UPSTREAM_ONLY}; remove it")
                else:
                    yield Problem(f"{at}.{key}", f"unknown field; {errors.suggest_or_list(key, usable)}")
    yield from native_connectors.problems(spec)
    yield from _fixed_keys(spec)


def _fixed_keys(spec: PipelineSpec) -> Iterator[Problem]:
    """The graph and the number of replicas are the same wherever a stage is placed."""
    fixed = deploy.DeployStage.model_fields.keys() - deploy.Sizing.model_fields.keys()
    for path, platform, entries in field_paths.all_stage_lists(spec):
        for index, entry in enumerate(entries):
            written = deploy.values(entry)
            if platform or path != "spec.deploy.stages":
                nested = {*written, *(written.get("runtime") or ()), *(written.get("engine_args") or ())}
                for key in sorted(fixed & nested):
                    yield Problem(
                        f"{path}[{index}].{key}", "cannot vary by platform; set it in spec.deploy.stages"
                    )
            if "async_chunk" in written:
                yield Problem(f"{path}[{index}].async_chunk", f"{UPSTREAM_ONLY}; set it in spec.deploy")
    for path, accelerator in field_paths.accelerators(spec):
        for key in sorted(deploy.values(accelerator.deploy).keys() & {"async_chunk", "connectors"}):
            yield Problem(f"{path}.deploy.{key}", "cannot vary by platform; set it in spec.deploy")


def kinds(spec: PipelineSpec) -> Iterator[Problem]:
    for index, stage in enumerate(sources.stages(spec)):
        at = f"spec.topology.stages[{index}]"
        if stage.engine is None and stage.execution_type == "llm_generation":
            yield Problem(f"{at}.engine", NO_ENGINE)
        if stage.final_output_type not in (None, "text", "audio", "image", "video"):
            yield Problem(f"{at}.final_output_type", f"{UPSTREAM_ONLY}; use text, audio, image or video")
