"""How much device memory, host memory and disk a stage's weights take at least.

The figures are lower bounds, derived from the published parameter counts that docs/reference/accelerators.md
cites. They rule out a device that is too small. They do not promise that a larger one is enough.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from omnistage_api import Json, quantities
from omnistage_api.resolution import precision
from omnistage_api.resolution.sizing import SizedStage
from omnistage_api.resolution.sources import Sources

_GIB = 1 << 30
_QWEN3_OMNI = {"thinker": 60.0, "talker": 6.0, "code2wav": 0.4}
_HUNYUAN_IMAGE_3 = {"AR": 160.0, "dit": 160.0}
# Each row has a pipeline, a pattern for the model's name, and each stage's size in gigabytes at 16 bits. The
# first match is used.
_KNOWN_SIZES = (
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
# With any of these, all weights stay in host memory, and no lower bound is known for the device.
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
    """The size of the weights as they are stored."""
    shard: int
    """What one device's worker loads, after quantization."""
    offloaded: int
    """The part of `shard` that stays in host memory."""
    utilization: float | None
    """The stage's `gpu_memory_utilization`, if vLLM allocates all of it. The weights on the device must fit
    in that share of the device's memory."""
    assumed_bits: int | None
    """The precision that was taken from the model's name, or None if the manifest gives the size."""

    @property
    def on_device(self) -> int:
        return self.shard - self.offloaded

    @property
    def min_memory(self) -> int:
        """The least device memory with which the stage starts. The weights must fit in vLLM's share."""
        return math.ceil(self.on_device / (self.utilization or 1))


def footprint(sources: Sources, stage: SizedStage) -> Footprint | None:
    """Return the size of the stage's weights, or None if it is not known."""
    bits = precision.infer(_model(sources, stage), _quantization(stage))
    if written := sources.spec.options(stage.name).weights_size:
        stored = float(quantities.parse_memory(written))
    elif gigabytes := _known_gigabytes(sources, stage):
        stored = gigabytes * 1e9 * bits.stored / precision.FULL
    else:
        return None
    shard = round(stored * bits.loaded / bits.stored / stage.parallel.shards)
    utilization = stage.engine_args.get("gpu_memory_utilization")
    return Footprint(
        stage=stage.name,
        checkpoint=round(stored),
        shard=shard,
        offloaded=min(_offloaded(stage.engine_args, shard), shard),
        utilization=utilization if stage.allocates_whole_share else None,
        assumed_bits=None if written else bits.stored,
    )


def in_host_memory(sources: Sources, stage: SizedStage, on_cpu: bool) -> int:
    """Return the bytes of weights that one replica keeps in host memory while it serves, as far as known."""
    if known := footprint(sources, stage):
        per_worker = known.shard if on_cpu else known.offloaded
    else:
        per_worker = 0 if on_cpu else _offloaded(stage.engine_args, 0)
    return per_worker * stage.parallel.world_size


def download_size(sources: Sources, in_pod: Iterable[SizedStage], all_stages: Sequence[SizedStage]) -> int:
    """Return the bytes of weights that a pod fetches from the hub, as far as known.

    A pod of a cell fetches the whole checkpoint, with the weights of the stages in other pods.
    """
    fetched = list(in_pod)
    if sources.runtime.runs_cells:
        models = {_model(sources, stage) for stage in fetched}
        fetched = [stage for stage in all_stages if _model(sources, stage) in models]
    from_hub = [stage for stage in fetched if not _model(sources, stage).startswith("/")]
    footprints = [footprint(sources, stage) for stage in from_hub]
    sizes = [known.checkpoint for known in footprints if known]
    return max(sizes, default=0) if sources.pipeline_name in _SHARED_WEIGHTS else sum(sizes)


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


def guessed_bits(sources: Sources, stage: SizedStage) -> int | None:
    """Return the bits for each weight if the stage's size depends on a guess of them, or else None."""
    bits = precision.infer(_model(sources, stage), _quantization(stage))
    is_from_table = _known_gigabytes(sources, stage) and not sources.spec.options(stage.name).weights_size
    return bits.stored if bits.is_guess and is_from_table else None


def is_fp8(sources: Sources, stage: SizedStage) -> bool:
    """Return whether the stage's quantization settings or its model's name mention FP8."""
    return "fp8" in _quantization(stage) or "fp8" in _model(sources, stage)


def _assumption(stage: Footprint) -> str:
    if stage.assumed_bits is None:
        return ""
    return (
        f" That size assumes {stage.assumed_bits}-bit weights, based on the model's name; "
        f"to correct it, set weightsSize for {stage.stage} in spec.stages."
    )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.3g} GB"


def _offloaded(args: Json, shard: int) -> int:
    """Return the most bytes of a shard that the engine's offload settings keep in host memory."""
    if any(args.get(key) for key in _FULL_OFFLOAD_KEYS):
        return shard
    backend = args.get("offload_backend", "auto")
    group_size = args.get("offload_group_size")
    if isinstance(group_size, int) and group_size > 0 and backend != "uva":
        offloaded_layers = args.get("offload_num_in_group")
        if not isinstance(offloaded_layers, int) or offloaded_layers <= 0:
            offloaded_layers = 1
        return shard * offloaded_layers // group_size
    if backend == "prefetch":
        return 0
    return round(float(args.get("cpu_offload_gb", 0)) * _GIB)


def _known_gigabytes(sources: Sources, stage: SizedStage) -> float | None:
    model = _model(sources, stage)
    for pipeline, pattern, sizes in _KNOWN_SIZES:
        if pipeline == sources.pipeline_name and re.search(pattern, model):
            return sizes.get(stage.name)
    return None


def _model(sources: Sources, stage: SizedStage) -> str:
    return str(stage.engine_args.get("model") or stage.topology.model or sources.spec.model).lower()


def _quantization(stage: SizedStage) -> str:
    """Return all of the stage's quantization settings as one text in lower case."""
    settings = [stage.engine_args[key] for key in _QUANTIZATION_KEYS if stage.engine_args.get(key)]
    return " ".join(map(str, settings)).lower()
