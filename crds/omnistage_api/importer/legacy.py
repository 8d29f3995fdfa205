"""Converts vLLM-Omni's older `stage_args` files, which hold a model's topology together with its sizing."""

from typing import Any, NamedTuple

from omnistage_api import Json
from omnistage_api.errors import ManifestError, Problem

# The keys that belong to the pipeline's topology in the current format, wherever in a stage they are.
_TOPOLOGY_KEYS = frozenset(
    {
        "async_chunk",
        "cfg_kv_collect_func",
        "custom_process_input_func",
        "custom_process_next_stage_input_func",
        "engine_input_source",
        "engine_output_type",
        "final_output",
        "final_output_type",
        "hf_config_name",
        "input_sources",
        "is_comprehension",
        "model_arch",
        "model_stage",
        "process",
        "prompt_expand_func",
        "requires_multimodal_data",
        "scheduler_cls",
        "stage_type",
        "worker_cls",
        "worker_type",
    }
)
_RUNTIME_KEYS = {
    "devices": "devices",
    "num_replicas": "num_replicas",
    "env": "env",
    "max_batch_size": "max_num_seqs",
}


class LegacyTopology(NamedTuple):
    """The names and architectures of the stages in a `stage_args` file."""

    stages: list[str]
    architectures: set[str]


def convert(given: Json, notes: list[Problem]) -> tuple[Json, LegacyTopology]:
    """Return the file's values in the current format, and its topology. What is dropped goes to `notes`."""
    entries = given["stage_args"]
    if "stages" in given:
        raise ManifestError(Problem("stage_args", "the file also has stages; keep one of the two"))
    if not isinstance(entries, list) or not entries:
        raise ManifestError(Problem("stage_args", "should be a list of stages"))
    values = {key: value for key, value in given.items() if key not in ("stage_args", "runtime")}
    engine_args = []
    for index, entry in enumerate(entries):
        engine_args.append(_section(_mapping(entry, f"stage_args[{index}]"), "engine_args", index))
    if "async_chunk" not in values:
        values["async_chunk"] = any(args.get("async_chunk") is True for args in engine_args)
        notes.append(Problem("async_chunk", "written out, since the older format had it off by default"))
    for key, value in _mapping(given.get("runtime") or {}, "runtime").items():
        if key in ("connectors", "edges") and key not in values:
            values[key] = value
        else:
            notes.append(Problem(f"runtime.{key}", "dropped: the current format has no such setting"))
    values["stages"] = [_stage(entry, index, notes) for index, entry in enumerate(entries)]
    names = [str(args.get("model_stage", "")) for args in engine_args]
    return values, LegacyTopology(names, {str(args.get("model_arch")) for args in engine_args})


def _mapping(value: Any, path: str) -> Json:
    if not isinstance(value, dict):
        raise ManifestError(Problem(path, "must be a mapping of fields"))
    return value


def _section(entry: Json, key: str, index: int) -> Json:
    return _mapping(entry.get(key) or {}, f"stage_args[{index}].{key}")


def _stage(entry: Json, index: int, notes: list[Problem]) -> Json:
    path = f"stage_args[{index}]"
    runtime = _section(entry, "runtime", index)
    own = {key: value for key, value in entry.items() if key not in ("runtime", "engine_args")}
    keys = own | _section(entry, "engine_args", index)
    stage = {"stage_id": index} | {key: value for key, value in keys.items() if key not in _TOPOLOGY_KEYS}
    for key, value in runtime.items():
        if key in _RUNTIME_KEYS:
            if stage.setdefault(_RUNTIME_KEYS[key], value) != value:
                notes.append(
                    Problem(f"{path}.runtime.{key}", f"dropped: the stage also sets {_RUNTIME_KEYS[key]}")
                )
        elif key not in _TOPOLOGY_KEYS:
            notes.append(Problem(f"{path}.runtime.{key}", "dropped: the current format has no such setting"))
    if dropped := sorted(_TOPOLOGY_KEYS & {*keys, *runtime}):
        notes.append(Problem(path, f"dropped, as the pipeline now decides them: {', '.join(dropped)}"))
    return stage
