"""How much device memory, host memory and disk a stage's weights are sure to take.

The figures are floors, worked out from published parameter counts.
docs/reference/accelerators.md gives the sources.
They rule out a device that cannot work, and do not promise that another will.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json, quantities
from omnistage_api.errors import Problem
from omnistage_api.resolution import precision, sizing, sources
from omnistage_api.v1alpha1.pipeline import PipelineSpec

_GIB = 1 << 30
_QWEN3_OMNI = {"thinker": 60.0, "talker": 6.0, "code2wav": 0.4}
_HUNYUAN_IMAGE_3 = {"AR": 160.0, "dit": 160.0}
# Gigabytes at 16 bits: (pipeline, a pattern for the model's name, sizes by stage). The first match counts.
_KNOWN = (
    ("qwen3_tts", r"1[._]7b", {"qwen3_tts": 3.4, "code2wav": 0.2}),
    ("qwen3_tts", "", {"qwen3_tts": 1.2, "code2wav": 0.2}),
    ("qwen3_omni_moe", "", _QWEN3_OMNI),
    ("qwen3_omni_moe_thinker_only", "", _QWEN3_OMNI),
    ("hunyuan_image_3_moe", "", _HUNYUAN_IMAGE_3),
    ("hunyuan_image3_ar", "", _HUNYUAN_IMAGE_3),
    ("hunyuan_image3_dit", "", _HUNYUAN_IMAGE_3),
    ("minimax_h3_disaggregated", "", {"encoder": 48.0, "dit": 66.0}),
)
# Pipelines whose stages each load the same weights, which the checkpoint holds once.
_SHARED_WEIGHTS = ("hunyuan_image_3_moe",)
_QUANTIZATION_KEYS = ("quantization", "quantization_config", "diffusion_quantization_config")
# With any of these, all weights wait in host memory, and no floor is known for the device.
_FULL_OFFLOAD_KEYS = (
    "enable_cpu_offload",
    "enable_layerwise_offload",
    "enable_distributed_layerwise_offload",
    "diffusion_offload_config",
)


class Footprint(NamedTuple):
    """The weights of one stage, in bytes."""

    stage: str
    checkpoint: int
    """As they are stored."""
    shard: int
    """What one device's worker loads, after quantization."""
    offloaded: int
    """The part of `shard` that stays in host memory."""
    utilization: float | None
    """The share of a device that must hold the rest, if the stage sets one."""
    assumed_bits: int | None
    """The precision that was taken from the model's name, or None if the manifest gives the size."""

    @property
    def on_device(self) -> int:
        return self.shard - self.offloaded

    @property
    def min_memory(self) -> int:
        """The smallest device on which the stage starts. vLLM needs the weights to fit in its share."""
        return math.ceil(self.on_device / (self.utilization or 1))


def footprint(spec: PipelineSpec, stage: sizing.Stage) -> Footprint | None:
    """Return the size of the stage's weights, or None if it is not known."""
    method = _method(stage)
    bits = precision.infer(_model(spec, stage), method)
    if written := spec.options(stage.name).weights_size:
        stored = float(quantities.parse_memory(written))
    elif gigabytes := _known(spec, stage):
        stored = gigabytes * 1e9 * bits.stored / precision.FULL
    else:
        return None
    shard = round(stored * bits.loaded / bits.stored / stage.parallel.shards)
    return Footprint(
        stage=stage.name,
        checkpoint=round(stored),
        shard=shard,
        offloaded=min(_offloaded(stage.engine_args, shard), shard),
        utilization=stage.engine_args.get("gpu_memory_utilization") if stage.fills_its_share else None,
        assumed_bits=None if written else bits.stored,
    )


def in_host_memory(spec: PipelineSpec, stage: sizing.Stage, on_cpu: bool) -> int:
    """Return the bytes of weights that one replica keeps in host memory while it serves, as far as known."""
    known = footprint(spec, stage)
    if on_cpu:
        per_worker = known.shard if known else 0
    else:
        per_worker = known.offloaded if known else _offloaded(stage.engine_args, 0)
    return per_worker * stage.parallel.width


def download_size(spec: PipelineSpec, in_pod: Iterable[sizing.Stage], every: Sequence[sizing.Stage]) -> int:
    """Return the bytes of weights that a pod fetches from the hub, as far as known.

    A pod of a cell fetches the whole checkpoint, with the weights of the stages in other pods.
    """
    fetched = list(in_pod)
    if sources.runtime(spec) == "vllm-omni":
        models = {_model(spec, stage) for stage in fetched}
        fetched = [stage for stage in every if _model(spec, stage) in models]
    known = (footprint(spec, stage) for stage in fetched if not _model(spec, stage).startswith("/"))
    sizes = [stage.checkpoint for stage in known if stage]
    return max(sizes, default=0) if sources.pipeline_name(spec) in _SHARED_WEIGHTS else sum(sizes)


def why_too_small(footprints: Sequence[Footprint], memory: int) -> str:
    """Return sentences on why stages that share a pod do not fit on devices of `memory` bytes."""
    too_large = [stage for stage in footprints if stage.min_memory > memory]
    if not too_large:
        sizes = " and ".join(f"{stage.stage} ({_gigabytes(stage.on_device)})" for stage in footprints)
        cause = f"The weights of {sizes} share a device; give the stages devices of their own."
        return cause + _assumption(max(footprints, key=lambda stage: stage.on_device))
    worst = max(too_large, key=lambda stage: stage.min_memory)
    cause = f"{worst.stage} has {_gigabytes(worst.on_device)} of weights"
    if worst.on_device < memory:
        cause += f" and may use {worst.utilization:g} of a device; raise its gpu_memory_utilization."
    else:
        cause += " on each device; split them over more devices, offload them or quantize them."
    return cause + _assumption(worst)


def warnings(spec: PipelineSpec) -> Iterator[Problem]:
    """Yield a warning if the size of any stage rests on a quantization method's usual width."""
    guessed = {}
    for stage in sizing.of(spec).stages:
        bits = precision.infer(_model(spec, stage), _method(stage))
        if bits.is_guess and _known(spec, stage) and not spec.options(stage.name).weights_size:
            guessed[stage.name] = bits.stored
    if guessed:
        yield Problem(
            "spec.model",
            f"is quantized to a width that its name does not state, so {min(guessed.values())} bits are "
            f"assumed; if it has more, set weightsSize for {' and '.join(guessed)} in spec.stages",
        )


def is_fp8(spec: PipelineSpec, stage: sizing.Stage) -> bool:
    return "fp8" in _method(stage) or "fp8" in _model(spec, stage)


def _assumption(stage: Footprint) -> str:
    if stage.assumed_bits is None:
        return ""
    return (
        f" That size assumes {stage.assumed_bits}-bit weights, going by the model's name; "
        f"to correct it, set weightsSize for {stage.stage} in spec.stages."
    )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.3g} GB"


def _offloaded(args: Json, shard: int) -> int:
    """Return the most bytes of a shard that the engine's offload settings keep in host memory."""
    if any(args.get(key) for key in _FULL_OFFLOAD_KEYS):
        return shard
    backend = args.get("offload_backend", "auto")
    group = args.get("offload_group_size")
    if isinstance(group, int) and group > 0 and backend != "uva":
        in_group = args.get("offload_num_in_group")
        return shard * (in_group if isinstance(in_group, int) and in_group > 0 else 1) // group
    return 0 if backend == "prefetch" else round(float(args.get("cpu_offload_gb", 0)) * _GIB)


def _known(spec: PipelineSpec, stage: sizing.Stage) -> float | None:
    name, model = sources.pipeline_name(spec), _model(spec, stage)
    rows = (sizes for pipeline, pattern, sizes in _KNOWN if pipeline == name and re.search(pattern, model))
    return next(rows, {}).get(stage.name)


def _model(spec: PipelineSpec, stage: sizing.Stage) -> str:
    return str(stage.engine_args.get("model") or stage.topology.model or spec.model).lower()


def _method(stage: sizing.Stage) -> str:
    return " ".join(
        str(stage.engine_args[key]) for key in _QUANTIZATION_KEYS if stage.engine_args.get(key)
    ).lower()
