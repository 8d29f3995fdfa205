"""Reads vLLM-Omni's pipelines, and resolves deploy files with its own loader.

It runs in a separate process, reads its cases from standard input, and writes one JSON file.
"""

import dataclasses
import enum
import itertools
import json
import sys
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

from omegaconf import OmegaConf
from transformers import Qwen3OmniMoeConfig
from vllm_omni import platforms
from vllm_omni.config import pipeline_registry, stage_config, yaml_util
from vllm_omni.diffusion.data import DiffusionParallelConfig, OmniDiffusionConfig
from vllm_omni.distributed.omni_connectors.factory import OmniConnectorFactory
from vllm_omni.engine.arg_utils import OmniEngineArgs

from hack import upstream

Json = dict[str, Any]

# Upstream picks these pipelines' stages by the checkpoint. The catalogue holds the full form.
_CHECKPOINTS = {"qwen3_omni_moe": Qwen3OmniMoeConfig(enable_audio_output=True)}
# Files that name no pipeline, and whose names do not begin with the name of one.
_PIPELINE_BY_FILE = {
    "moss_sound_effect.yaml": "moss_tts_delay",
    "moss_voice_generator.yaml": "moss_tts_delay",
}


def _pipeline(name: str) -> Any:
    return pipeline_registry.resolve_pipeline_config(name, _CHECKPOINTS.get(name))


def catalogue() -> Json:
    """Return the content of Omnistage's catalogue file."""
    pipelines = {name: _pipeline(name) for name in sorted(pipeline_registry.OMNI_PIPELINES)}
    files = {
        path.name: yaml_util.to_dict(yaml_util.load_yaml_config(path))
        for path in sorted(upstream.DEPLOY_FILES.glob("*.yaml"))
    }
    engines = (OmniEngineArgs, OmniDiffusionConfig, DiffusionParallelConfig)
    shipped = {key for values in files.values() for stage in values.get("stages", ()) for key in stage}
    return {
        "source": "Values read from vLLM-Omni (https://github.com/vllm-project/vllm-omni), Apache-2.0, "
        "by `make catalogue`. Do not edit.",
        "version": metadata.version("vllm-omni"),
        "stage_keys": sorted(_fields(stage_config.StageDeployConfig)),
        "engine_keys": sorted(shipped.union(*map(_fields, engines))),
        "duplex_keys": sorted(_fields(stage_config.DuplexSessionRuntimeConfig)),
        "connectors": sorted(OmniConnectorFactory.list_registered_connectors()),
        "pipelines": {name: _topology(pipeline) for name, pipeline in pipelines.items()},
        "files": {
            name: {"pipeline": _pipeline_of(name, files, pipelines), "values": files[name]} for name in files
        },
    }


def _fields(owner: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(owner) if not field.name.startswith("_")}


def _topology(pipeline: Any) -> Json:
    return {
        "model_type": pipeline.model_type,
        "architecture": pipeline.model_arch,
        "deploy": pipeline.default_deploy_config_name,
        "chunk_senders": [s.stage_id for s in pipeline.stages if s.async_chunk_process_next_stage_input_func],
        "payload_senders": [
            sender.stage_id
            for sender, receiver in itertools.pairwise(pipeline.stages)
            if sender.custom_process_next_stage_input_func
            or receiver.requires_full_payload_input
            or receiver.stage_input_payload_keys
        ],
        "kv": [stage.omni_kv_config for stage in pipeline.stages],
        "stages": [
            {
                "stage_id": stage.stage_id,
                "model_stage": stage.model_stage,
                "execution_type": stage.execution_type,
                "input_sources": stage.input_sources,
                "final_output": stage.final_output,
                "final_output_type": stage.final_output_type if stage.final_output else None,
                "sampling_constraints": stage.sampling_constraints,
            }
            for stage in pipeline.stages
        ],
    }


def _pipeline_of(file: str, files: Json, pipelines: Json) -> str:
    """Return the pipeline that a deploy file is for.

    If the file names none, vLLM-Omni reads the checkpoint. There is none here, so the file's name is used.
    """
    if named := files[file].get("pipeline"):
        return str(named)
    if base := files[file].get("base_config"):
        return _pipeline_of(base, files, pipelines)
    stems = {Path(config.default_deploy_config_name or name).stem: name for name, config in pipelines.items()}
    stems |= {name: name for name in pipelines}
    return _PIPELINE_BY_FILE.get(file) or stems[max(filter(file.startswith, stems), key=len)]


def resolve(file: str, pipeline: str, platform: str, overrides: Json | None = None) -> list[Json] | str:
    """Return the stages that vLLM-Omni would start on a platform, or why it rejects the file."""
    try:
        with mock.patch.object(platforms.current_omni_platform, "device_name", platform):
            deploy = stage_config.load_deploy_config(file)
            stages = stage_config.merge_pipeline_deploy(_pipeline(pipeline), deploy)
        return [_stage(stage, (overrides or {}).get(str(stage.stage_id))) for stage in stages]
    except (NotImplementedError, ValueError) as error:
        return str(error)


def _stage(stage: Any, overrides: Json | None) -> Json:
    args = stage.yaml_engine_args
    runtime = stage.yaml_runtime
    if overrides:
        stage.runtime_overrides = overrides
        overridden: Any = OmegaConf.to_container(stage.to_omegaconf())
        args = overridden["engine_args"]
        runtime = overridden["runtime"]
    if stage.stage_type == "diffusion":
        width = DiffusionParallelConfig.from_stage_overrides(args).world_size
    else:
        tensor, pipeline, data = (args.get(f"{n}_parallel_size") or 1 for n in ("tensor", "pipeline", "data"))
        width = tensor * pipeline * data
    return {"name": stage.model_stage, "args": args, "runtime": runtime, "width": width, **stage.yaml_extras}


def _to_json(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    raise TypeError(f"{value!r} has no JSON form")


if __name__ == "__main__":
    result = {"catalogue": catalogue(), "resolved": [resolve(**case) for case in json.load(sys.stdin)]}
    Path(sys.argv[1]).write_text(json.dumps(result, default=_to_json))
