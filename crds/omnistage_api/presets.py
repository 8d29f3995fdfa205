"""Presets: Omnistage's names for the tasks of a model, each a vLLM-Omni pipeline with sampling parameters.

A preset's values take precedence over the shipped deploy file. The user's values take precedence over both.
"""

from collections.abc import Mapping
from typing import NamedTuple

from omnistage_api import Json


class Preset(NamedTuple):
    """One of vLLM-Omni's pipelines, with the sampling parameters for one task."""

    pipeline: str
    sampling: tuple[Json, ...] = ()
    """The `default_sampling_params` of each stage."""


_GREEDY = {"temperature": 0.0, "top_p": 1, "top_k": -1}
_SAMPLED = {"temperature": 0.6, "top_p": 0.95, "top_k": 1024}
_DENOISING = {"num_inference_steps": 50, "guidance_scale": 2.5}

ALL = {
    "hunyuan_image3_t2i": Preset("hunyuan_image_3_moe", (_GREEDY, _DENOISING)),
    "hunyuan_image3_it2i": Preset("hunyuan_image_3_moe", (_SAMPLED, _DENOISING)),
    "hunyuan_image3_dit_only": Preset("hunyuan_image3_dit", (_DENOISING,)),
    "hunyuan_image3_i2t": Preset("hunyuan_image3_ar"),
    "hunyuan_image3_t2t": Preset("hunyuan_image3_ar"),
}


def vllm_omni_name(name: str, known: Mapping[str, Preset] = ALL) -> str:
    """Return the pipeline that a preset stands for. Any other name is returned as it is."""
    return known[name].pipeline if name in known else name


def values(name: str | None, known: Mapping[str, Preset] = ALL) -> Json:
    """Return the preset's values in the form of a deploy file. They are empty for any other name."""
    sampling = known[name].sampling if name and name in known else ()
    stages = [{"stage_id": index, "default_sampling_params": params} for index, params in enumerate(sampling)]
    return {"stages": stages} if stages else {}
