"""What a manifest must get right about `diffusers` stages: a whole split, and no setting that is ignored."""

from collections.abc import Iterator, Sequence

from omnistage_api import Json
from omnistage_api.errors import Problem
from omnistage_api.resolution import parallelism, sources
from omnistage_api.v1alpha1 import deploy, topology
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.v1alpha1.topology import PARTS, TopologyStage
from omnistage_api.validation import field_paths

ENGINE = "diffusers"
PARALLEL_KEYS = parallelism.LLM_KEYS | parallelism.DIFFUSION_KEYS | {"data_parallel_size_local"}

_CONTAINERS = ("engine_args", "engine_extras", "runtime", "parallel_config")
_ONE_DEVICE = (
    f"the {ENGINE} engine runs a stage on one device; remove it and set num_replicas, "
    "or use runtime: vllm-omni, which can spread one request over several"
)
_SETTLED = "the stage with the encoder settles a request for all the parts; set it there"


def faults(stages: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    """By the field of this stage."""
    parts = stage.own_parts
    if stage.execution_type != "diffusion":
        return {"execution_type": f"for {ENGINE}, set it to diffusion"}
    if parts != PARTS[PARTS.index(parts[0]) :][: len(parts)]:
        return {"parts": f"list adjacent parts, each once, in the order {', '.join(PARTS)}"}
    return _start(stages, stage) or _end(stages, stage)


def _start(stages: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    first = stage.own_parts[0]
    if stage.input_type != (takes := "prompt" if first == "encoder" else "latents"):
        return {"input_type": f"for a stage that starts with the {first}, set it to {takes}"}
    if first == "encoder":
        return {}
    before = PARTS[PARTS.index(first) - 1]
    feeders = [stages[source] for source in stage.input_sources]
    if [each.engine_name == ENGINE and each.own_parts[-1] for each in feeders] != [before]:
        return {"parts": f"the {first} needs one feeder, whose parts end with the {before}"}
    if stage.custom_process_input_func:
        return {"custom_process_input_func": "only the encoder takes a prompt; set it on that stage"}
    return {"sampling_constraints": _SETTLED} if stage.sampling_constraints else {}


def _end(stages: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    last = stage.own_parts[-1]
    if last == "decoder":
        fits = stage.final_output_type in (None, "image", "video")
        return {} if fits else {"final_output_type": "a decoder gives image or video; use one of those"}
    targets = [stages[target].engine_name for target in topology.targets(stages, stage.stage_id)]
    if stage.final_output or set(targets) != {ENGINE}:
        missing = PARTS[PARTS.index(last) + 1]
        return {"parts": f"only the {missing} can read its output; add that here, or in the next stage"}
    return {}


def settings(spec: PipelineSpec) -> Iterator[Problem]:
    """Read as they were written, so that each is named by its own path, on whichever platform it applies."""
    stages = {stage.stage_id: stage for stage in sources.stages(spec) if stage.engine_name == ENGINE}
    for path, layer in field_paths.deploys(spec) if stages else ():
        yield from _unheeded(path, deploy.values(layer), later=False)
    for path, stage_id, keys in field_paths.entries(spec):
        if stage_id in stages:
            yield from _unheeded(path, keys, later="encoder" not in stages[stage_id].own_parts)


def _unheeded(path: str, keys: Json, later: bool) -> Iterator[Problem]:
    for key, value in keys.items():
        if key in _CONTAINERS and isinstance(value, dict):
            yield from _unheeded(f"{path}.{key}", value, later)
        elif key in PARALLEL_KEYS or path.endswith(".parallel_config"):
            # True equals 1, and -1 leaves a size to be worked out.
            if value is True or value not in (None, False, 1, -1):
                yield Problem(f"{path}.{key}", _ONE_DEVICE)
        elif key == "default_sampling_params" and later and value:
            yield Problem(f"{path}.{key}", _SETTLED)
