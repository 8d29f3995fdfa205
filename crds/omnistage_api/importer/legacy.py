"""vLLM-Omni's older `stage_args` files, which held a model's topology together with its sizing."""

from typing import Any, NamedTuple

from omnistage_api import Json
from omnistage_api.errors import ManifestError, Problem

# What the pipeline now decides, wherever in a stage it was written.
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


class Topology(NamedTuple):
    """What such a file says about its model."""

    stages: list[str]
    architectures: set[str]


def convert(given: Json, notes: list[Problem]) -> tuple[Json, Topology]:
    entries = given["stage_args"]
    if "stages" in given:
        raise ManifestError(Problem("stage_args", "the file also has stages; keep one of the two"))
    if not isinstance(entries, list) or not entries:
        raise ManifestError(Problem("stage_args", "should be a list of stages"))
    values = {key: value for key, value in given.items() if key not in ("stage_args", "runtime")}
    args = [_part(_mapping(entry, f"stage_args[{n}]"), "engine_args", n) for n, entry in enumerate(entries)]
    if "async_chunk" not in values:
        values["async_chunk"] = any(each.get("async_chunk") is True for each in args)
        notes.append(Problem("async_chunk", "written out, since the older format had it off by default"))
    for key, value in _mapping(given.get("runtime") or {}, "runtime").items():
        if key in ("connectors", "edges") and key not in values:
            values[key] = value
        else:
            notes.append(Problem(f"runtime.{key}", "dropped: today's format has no such setting"))
    values["stages"] = [_stage(entry, index, notes) for index, entry in enumerate(entries)]
    names = [str(each.get("model_stage", "")) for each in args]
    return values, Topology(names, {str(each.get("model_arch")) for each in args})


def _mapping(value: Any, path: str) -> Json:
    if not isinstance(value, dict):
        raise ManifestError(Problem(path, "must be a mapping of fields"))
    return value


def _part(entry: Json, key: str, index: int) -> Json:
    return _mapping(entry.get(key) or {}, f"stage_args[{index}].{key}")


def _stage(entry: Json, index: int, notes: list[Problem]) -> Json:
    at, runtime = f"stage_args[{index}]", _part(entry, "runtime", index)
    own = {key: value for key, value in entry.items() if key not in ("runtime", "engine_args")}
    keys = own | _part(entry, "engine_args", index)
    stage = {"stage_id": index} | {key: value for key, value in keys.items() if key not in _TOPOLOGY_KEYS}
    for key, value in runtime.items():
        if key in _RUNTIME_KEYS:
            if stage.setdefault(_RUNTIME_KEYS[key], value) != value:
                notes.append(
                    Problem(f"{at}.runtime.{key}", f"dropped: the stage also sets {_RUNTIME_KEYS[key]}")
                )
        elif key not in _TOPOLOGY_KEYS:
            notes.append(Problem(f"{at}.runtime.{key}", "dropped: today's format has no such setting"))
    if dropped := sorted(_TOPOLOGY_KEYS & {*keys, *runtime}):
        notes.append(Problem(at, f"dropped, as the pipeline now decides them: {', '.join(dropped)}"))
    return stage
