"""How much of a device a stage's weights are sure to take.

The figures are floors, worked out from published parameter counts (docs/vllm-omni.md gives the sources).
They rule out a device that cannot work, and do not promise that another will.
"""

import re

from omnistage_api import quantities, sizing, sources
from omnistage_api.pipeline import PipelineSpec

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
# Bits for each weight, by a word in a quantization method or in a checkpoint's name.
_BITS = (
    (re.compile(r"(?<![a-z])((nv|mx)?fp4|int4|nf4|w4a\d+|4-?bits?|awq|gptq|gguf|bnb)(?![a-z])"), 4),
    (re.compile(r"(?<![a-z])((mx)?fp8|int8|w8a\d+|8-?bits?)(?![a-z])"), 8),
)
_FEWEST_BITS = 4
_QUANTIZATION_KEYS = ("quantization", "quantization_config", "diffusion_quantization_config")
# With any of these, the weights wait in the host's memory, and no floor is known.
_OFFLOAD_KEYS = (
    "enable_cpu_offload",
    "enable_layerwise_offload",
    "enable_distributed_layerwise_offload",
    "diffusion_offload_config",
)


def on_each_device(spec: PipelineSpec, stage: sizing.Stage) -> int | None:
    """Bytes, or None if the stage's size is not known."""
    stored_bits = _bits(_model(spec, stage)) or 16
    if written := spec.options(stage.name).weights_size:
        stored = float(quantities.parse_memory(written))
    elif gigabytes := _known(spec, stage):
        stored = gigabytes * 1e9 * stored_bits / 16
    else:
        return None
    if any(stage.engine_args.get(key) for key in _OFFLOAD_KEYS):
        return 0
    method = _method(stage)
    loaded_bits = min(stored_bits, _bits(method) or _FEWEST_BITS) if method else stored_bits
    share = stored * loaded_bits / stored_bits / stage.parallel.shards
    return max(round(share - stage.engine_args.get("cpu_offload_gb", 0) * (1 << 30)), 0)


def is_fp8(spec: PipelineSpec, stage: sizing.Stage) -> bool:
    return "fp8" in _method(stage) or "fp8" in _model(spec, stage)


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


def _bits(text: str) -> int | None:
    return next((bits for pattern, bits in _BITS if pattern.search(text)), None)
