"""The family MiniMax-H3, which makes video with audio from text, keyframes or references.

Only the stage with the encoder sees the files. The DiT gets each reference's latents and kind, and no pixels.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from diffusers.modular_pipelines.minimax_h3 import references
from PIL import Image

from omnistage_api import Json
from omnistage_api.v1alpha1.topology import Part
from omnistage_runtime import tensors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.diffusion import family, minimax_files, minimax_settings, outputs
from omnistage_runtime.engines.diffusion.family import WARMUP_SIDE, State
from omnistage_runtime.engines.diffusion.settings import GenerationSettings, invalid_setting
from omnistage_runtime.media import decode, encode, files

_TRIGGERS = {"t2va": frozenset[str](), "fl2va": frozenset({"image"}), "ref2va": frozenset({"references"})}
_KEYFRAME_INPUTS = {"first_frame": "image", "last_frame": "last_image"}
# The blocks use these tokens as placeholders for references, so a prompt must not contain them.
_RESERVED_TOKENS = ("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")


class MiniMaxH3(family.Family):
    """MiniMax-H3, with the tasks `t2va`, `fl2va` and `ref2va`."""

    settings = minimax_settings.MiniMaxSettings
    media_inputs = frozenset({"image", "references"})
    state_dataclasses = (
        references.MiniMaxH3ImageReference,
        references.MiniMaxH3VideoReference,
        references.MiniMaxH3AudioReference,
    )
    cpu_state_keys = ("text_token_tags", "condition_latents", "audio_condition_latents")
    output_type = "pt"

    def triggers(self, input_files: Sequence[Chunk], settings: Any) -> frozenset[str]:
        return _TRIGGERS[minimax_files.choose_task(input_files, settings.task)]

    def inputs(self, settings: Any) -> State:
        not_for_blocks = {"task", "audio_flow_shift", "aspect_ratio", "short_edge", "generate_sound"}
        others = {
            name: value for name, value in super().inputs(settings).items() if name not in not_for_blocks
        }
        return others | minimax_settings.shape(self.pipeline, settings)

    def check(self, settings: Any, input_files: Sequence[Chunk], input_names: Collection[str]) -> None:
        minimax_settings.check(self.pipeline, settings, self.max_pixels)
        minimax_files.check(input_files)
        for token in _RESERVED_TOKENS:
            if token in settings.prompt:
                remedy = "name a reference as <Picture 1> or <Video 1>"
                raise invalid_setting("prompt", f"This model reserves {token}; {remedy}.")
        super().check(settings, (), input_names)

    def check_length(self, settings: Any) -> None:
        minimax_settings.check_length(self.pipeline, settings)

    def check_prompt(self, settings: GenerationSettings) -> None:
        if not settings.prompt:
            raise invalid_setting("prompt", "This model needs a prompt.")

    def decode(self, input_files: Sequence[Chunk], settings: Any) -> State:
        if minimax_files.choose_task(input_files, settings.task) == "ref2va":
            count = minimax_settings.shape(self.pipeline, settings)["num_frames"]
            return {
                "references": [
                    minimax_files.decode_reference(self.pipeline, file, count) for file in input_files
                ]
            }
        keyframes = minimax_files.keyframes(input_files).items()
        return {_KEYFRAME_INPUTS[role]: Image.fromarray(decode.image(file)) for role, file in keyframes}

    def configure(self, sample_pipeline: Any, settings: Any) -> None:
        super().configure(sample_pipeline, settings)
        if settings.audio_flow_shift:
            sample_pipeline.audio_scheduler.set_shift(settings.audio_flow_shift)

    def prune_state(self, state: State) -> State:
        if "normalized_references" not in state:
            return state
        return state | {"normalized_references": [*map(_without_media, state["normalized_references"])]}

    def results(self, settings: GenerationSettings, state: State) -> Iterator[Chunk]:
        video = outputs.to_pixels(state["videos"][0], settings)
        audio = state["audio"][0]
        outputs.check_finite(audio)
        if settings.generate_sound is not False:
            yield Chunk(
                tensors={"audio": tensors.to_numpy(audio)}, meta={"sample_rate": state["sampling_rate"]}
            )
        yield from outputs.video_chunks(video, self.pipeline.fps)

    def warmup_request(self, triggers: Collection[str]) -> tuple[Json, list[Chunk]]:
        task = next(name for name, task_triggers in _TRIGGERS.items() if task_triggers == triggers)
        white = encode.image(np.full((WARMUP_SIDE, WARMUP_SIDE, 3), 255, np.uint8), "png")
        side = 2 * self.pipeline.canvas_multiple
        params = {"prompt": "A cat.", "task": task, "width": side, "height": side, "num_inference_steps": 2}
        return params, [files.attach(white, "image", "")] if triggers else []

    def warmup_state(self, part: Part, triggers: Collection[str], settings: GenerationSettings) -> State:
        pipeline = self.pipeline
        side = 2 * pipeline.canvas_multiple // pipeline.vae_spatial_compression_ratio
        latents = torch.zeros(1, pipeline.vae_latent_channels, pipeline.vae_latents_per_chunk + 2, side, side)
        if part == "decoder":
            audio = torch.zeros(pipeline.audio_channels, pipeline.audio_latent_channels, 8)
            return {"latents": latents, "audio_latents": audio}
        transformer = pipeline.transformer_ref if "references" in triggers else pipeline.transformer
        return {
            "prompt_embeds": torch.zeros(1, 8, transformer.config.text_dim),
            "text_token_tags": torch.full([8], pipeline.text_tag),
            "condition_latents": [latents[:, :, :1]],
            "audio_condition_latents": [],
            "keyframe_anchors": ("first",),
            "normalized_references": [references.MiniMaxH3ImageReference(())],
        }


def _without_media(reference: Any) -> Any:
    """Return a reference without its pixels and samples.

    The DiT's blocks read only the reference's kind, and whether its `audio` is None.
    """
    media_fields = [
        name for name in ("image", "frames", "audio") if getattr(reference, name, None) is not None
    ]
    return dataclasses.replace(reference, **dict.fromkeys(media_fields, ()))
