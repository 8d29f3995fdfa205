"""Checks `diffusers` stages: that their parts make a whole pipeline, and that no setting would be ignored."""

from collections.abc import Iterator, Sequence

from omnistage_api import Json
from omnistage_api.errors import Problem
from omnistage_api.resolution import parallelism
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import deploy, topology
from omnistage_api.v1alpha1.topology import PARTS, TopologyStage
from omnistage_api.validation import field_paths

ENGINE = "diffusers"
PARALLEL_KEYS = parallelism.ALL_KEYS | {"data_parallel_size_local"}

_ONE_DEVICE = (
    f"the {ENGINE} engine runs a stage on one device; remove it and set num_replicas, "
    "or use runtime: vllm-omni, which can spread one request over several"
)
_ENCODER_ONLY = "the stage with the encoder decides a request's parameters for all the parts; set it there"


def field_errors(stages: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    """Return the first mistake in a `diffusers` stage of the topology, as a message by the field's name."""
    if stage.execution_type != "diffusion":
        return {"execution_type": f"for {ENGINE}, set it to diffusion"}
    parts = stage.own_parts
    start = PARTS.index(parts[0])
    if parts != PARTS[start : start + len(parts)]:
        return {"parts": f"list adjacent parts, each once, in the order {', '.join(PARTS)}"}
    return _input_errors(stages, stage) or _output_errors(stages, stage)


def ignored_settings(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the deploy keys that the engine would ignore.

    The layers are read as they were written, so that each key is reported at its own path, for any platform.
    """
    stages = {stage.stage_id: stage for stage in resolved.stages if stage.engine_name == ENGINE}
    if not stages:
        return
    for path, layer in field_paths.deploy_layers(resolved.spec):
        yield from _ignored_keys(path, deploy.values(layer), reads_sampling=True)
    for path, stage_id, keys in field_paths.stage_entries(resolved.spec):
        if stage_id in stages:
            yield from _ignored_keys(path, keys, reads_sampling="encoder" in stages[stage_id].own_parts)


def _input_errors(stages: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    first = stage.own_parts[0]
    input_type = "prompt" if first == "encoder" else "latents"
    if stage.input_type != input_type:
        return {"input_type": f"for a stage that starts with the {first}, set it to {input_type}"}
    if first == "encoder":
        return {}
    previous = PARTS[PARTS.index(first) - 1]
    inputs = [stages[source] for source in stage.input_sources]
    if len(inputs) != 1 or inputs[0].engine_name != ENGINE or inputs[0].own_parts[-1] != previous:
        return {"parts": f"the {first} needs exactly one input stage, whose parts end with the {previous}"}
    if stage.custom_process_input_func:
        return {"custom_process_input_func": "only the encoder takes a prompt; set it on that stage"}
    return {"sampling_constraints": _ENCODER_ONLY} if stage.sampling_constraints else {}


def _output_errors(stages: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    last = stage.own_parts[-1]
    if last == "decoder":
        if stage.final_output_type in (None, "image", "video"):
            return {}
        return {"final_output_type": "a decoder gives image or video; use one of those"}
    target_engines = {stages[target].engine_name for target in topology.targets(stages, stage.stage_id)}
    if stage.final_output or target_engines != {ENGINE}:
        missing = PARTS[PARTS.index(last) + 1]
        return {"parts": f"only the {missing} can read its output; add that here, or in the next stage"}
    return {}


def _ignored_keys(path: str, keys: Json, reads_sampling: bool) -> Iterator[Problem]:
    for key, value in keys.items():
        if key in deploy.NESTING_KEYS and isinstance(value, dict):
            yield from _ignored_keys(f"{path}.{key}", value, reads_sampling)
        elif key in PARALLEL_KEYS or path.endswith(".parallel_config"):
            # True equals 1 in Python, and -1 asks for a size to be derived.
            if value is True or value not in (None, False, 1, -1):
                yield Problem(f"{path}.{key}", _ONE_DEVICE)
        elif key == "default_sampling_params" and value and not reads_sampling:
            yield Problem(f"{path}.{key}", _ENCODER_ONLY)
