"""The table of model families, by the class name of their pipeline, and the smaller families themselves."""

import pkgutil
from collections.abc import Collection
from typing import Any

import torch

from omnistage_api.v1alpha1.topology import Part
from omnistage_runtime.engines.diffusion.family import WARMUP_SIDE, Family, State
from omnistage_runtime.engines.diffusion.settings import GenerationSettings, invalid_setting

_BY_PIPELINE = {
    "Flux2KleinModularPipeline": "families:Klein",
    "Flux2KleinBaseModularPipeline": "families:Klein",
    "ZImageModularPipeline": "families:ZImage",
    "MiniMaxH3ModularPipeline": "minimax:MiniMaxH3",
}


def find(pipeline: Any) -> type[Family]:
    """Return the pipeline's family, or the generic `Family` if the table has none."""
    path = _BY_PIPELINE.get(type(pipeline).__name__)
    return pkgutil.resolve_name(f"{__package__}.{path}") if path else Family


class _Qwen3Prompted(Family):
    """A family whose Qwen3 text encoder reads the prompt as a chat message, truncated to a fixed length."""

    max_prompt_tokens = 512
    enable_thinking = False

    def check_prompt(self, settings: GenerationSettings) -> None:
        for name in ("prompt", "negative_prompt"):
            messages = [{"role": "user", "content": getattr(settings, name) or ""}]
            ids = self.pipeline.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, enable_thinking=self.enable_thinking, return_dict=False
            )
            if len(ids) > self.max_prompt_tokens:
                limit = self.max_prompt_tokens
                raise invalid_setting(
                    name, f"The {name} takes {len(ids)} tokens, and this model reads {limit}."
                )


class Klein(_Qwen3Prompted):
    """FLUX.2 [klein], distilled or base."""

    max_images = 4
    shrinks_images = True
    batched_arguments = ("hidden_states", "encoder_hidden_states", "timestep")

    def warmup_state(self, part: Part, triggers: Collection[str], settings: GenerationSettings) -> State:
        config = self.pipeline.transformer.config
        side = WARMUP_SIDE // self.pipeline.vae_scale_factor // 2
        latents = torch.zeros(1, config.in_channels, side, side)
        if part == "decoder":
            return {"latents": latents}
        text = torch.zeros(1, self.max_prompt_tokens, config.joint_attention_dim)
        images = [latents] if triggers else None
        return {"prompt_embeds": text, "negative_prompt_embeds": text, "image_latents": images}


class ZImage(_Qwen3Prompted):
    """Z-Image."""

    enable_thinking = True
    batched_arguments = ("x", "cap_feats", "t")

    def is_guided(self, scale: float) -> bool:
        return scale > 0

    def configure(self, sample_pipeline: Any, settings: GenerationSettings) -> None:
        super().configure(sample_pipeline, settings)
        # Z-Image's published guidance scales count from 0, as in ZImagePipeline. By default, the guider
        # counts from 1.
        sample_pipeline.guider.use_original_formulation = True

    def warmup_state(self, part: Part, triggers: Collection[str], settings: GenerationSettings) -> State:
        config = self.pipeline.transformer.config
        side = WARMUP_SIDE // self.pipeline.vae_scale_factor
        latents = torch.zeros(1, config.in_channels, side, side)
        if part == "decoder":
            return {"latents": latents}
        return {"prompt_embeds": [torch.zeros(8, config.cap_feat_dim)], "image_latents": latents}
