"""The families that need more than `Family` does, by the class of their pipeline."""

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
    path = _BY_PIPELINE.get(type(pipeline).__name__)
    return pkgutil.resolve_name(f"{__package__}.{path}") if path else Family


class _Qwen3Prompted(Family):
    """The text encoder reads a prompt as a chat's first turn, and the blocks cut that at a fixed length."""

    tokens = 512
    thinks = False

    def check_prompt(self, settings: GenerationSettings) -> None:
        for name in ("prompt", "negative_prompt"):
            turn = [{"role": "user", "content": getattr(settings, name) or ""}]
            ids = self.pipeline.tokenizer.apply_chat_template(
                turn, add_generation_prompt=True, enable_thinking=self.thinks, return_dict=False
            )
            if len(ids) > self.tokens:
                raise invalid_setting(
                    name, f"The {name} takes {len(ids)} tokens, and this model reads {self.tokens}."
                )


class Klein(_Qwen3Prompted):
    max_images = 4
    shrinks_images = True
    batched_arguments = ("hidden_states", "encoder_hidden_states", "timestep")

    def warmup_state(self, part: Part, triggers: Collection[str], settings: GenerationSettings) -> State:
        config, side = self.pipeline.transformer.config, WARMUP_SIDE // self.pipeline.vae_scale_factor // 2
        latents = torch.zeros(1, config.in_channels, side, side)
        if part == "decoder":
            return {"latents": latents}
        text = torch.zeros(1, self.tokens, config.joint_attention_dim)
        images = [latents] if triggers else None
        return {"prompt_embeds": text, "negative_prompt_embeds": text, "image_latents": images}


class ZImage(_Qwen3Prompted):
    thinks = True
    batched_arguments = ("x", "cap_feats", "t")

    def is_guided(self, scale: float) -> bool:
        return scale > 0

    def configure(self, view: Any, settings: GenerationSettings) -> None:
        super().configure(view, settings)
        # Its published scales count from 0, as in ZImagePipeline, where the blocks' guider counts from 1.
        view.guider.use_original_formulation = True

    def warmup_state(self, part: Part, triggers: Collection[str], settings: GenerationSettings) -> State:
        config, side = self.pipeline.transformer.config, WARMUP_SIDE // self.pipeline.vae_scale_factor
        latents = torch.zeros(1, config.in_channels, side, side)
        if part == "decoder":
            return {"latents": latents}
        return {"prompt_embeds": [torch.zeros(8, config.cap_feat_dim)], "image_latents": latents}
