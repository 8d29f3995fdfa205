"""Starts vLLM's `AsyncLLM`. Unknown arguments are rejected before any weights are downloaded."""

import contextlib
import dataclasses
import json
import os
from pathlib import Path

from vllm import AsyncEngineArgs, ModelRegistry, SamplingParams
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM

from omnistage_api import Json, errors
from omnistage_runtime.engines import weights
from omnistage_runtime.engines.base import Context
from omnistage_runtime.errors import StartError

_FILES = ("*.safetensors", "*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py")
_PICKLED_WEIGHTS = ("*.bin", "*.pt")


def check(context: Context, arguments: Json) -> None:
    """Raise `StartError` for an engine argument or a sampling parameter that vLLM does not have."""
    known = {field.name for field in dataclasses.fields(AsyncEngineArgs)}
    _reject_unknown("engine argument", arguments, known)
    sampling = context.settings.default_sampling_params | context.stage.sampling_constraints
    _reject_unknown("sampling parameter", sampling, set(SamplingParams.__struct_fields__))


def fetch(context: Context) -> Path:
    """Return the model's folder. Pickled weights are downloaded only if there are no safetensors."""
    folder = weights.fetch(context, _FILES)
    return folder if any(folder.glob("*.safetensors")) else weights.fetch(context, _PICKLED_WEIGHTS)


def start(context: Context, folder: Path, arguments: Json) -> AsyncLLM:
    """Load the model, and return the running engine."""
    context.report(f"loading {context.stage.model}")
    arguments = {"model": str(folder), "served_model_name": context.stage.model} | arguments
    # Check which build of vLLM is installed. It may differ from the platform that the stage was placed on.
    if current_platform.is_cpu():
        _avoid_extra_processes(folder, arguments)
        if arguments.get("enforce_eager"):
            # vLLM compiles its sampler even in eager mode. Without g++, any request that is not greedy would
            # crash the engine.
            os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
    return AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))


def _avoid_extra_processes(folder: Path, arguments: Json) -> None:
    """Keep vLLM's CPU build from starting two processes, each of which would import all of vLLM again."""
    if arguments.get("distributed_executor_backend") == "uni":
        # Without this variable, vLLM replaces `uni` with `mp`. AsyncLLM does not read the variable, so the
        # engine core still has its own process.
        os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    # If a model class is not imported yet, vLLM inspects it in a child process, only to keep CUDA out of the
    # parent. So the class is imported here. Errors are ignored, because they occur again in that child
    # process, where vLLM reports them.
    with contextlib.suppress(Exception):
        for name in json.loads((folder / "config.json").read_bytes())["architectures"]:
            ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())


def _reject_unknown(what: str, given: Json, known: set[str]) -> None:
    for key in sorted(given.keys() - known):
        remedy = errors.did_you_mean(key, known) or "remove it from the manifest"
        raise StartError(f"vLLM has no {what} {key!r}; {remedy}")
