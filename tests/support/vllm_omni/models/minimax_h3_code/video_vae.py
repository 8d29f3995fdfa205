"""The video autoencoder: 16 by 16 pixels, and 17 frames in 5 steps, to 24 channels."""

from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLMiniMaxH3

from .parallel import get_parallel_state  # noqa: F401 - transformers copies only the files that are imported

MEAN = torch.tensor([0.485, 0.456, 0.406], device="cpu", dtype=torch.float32).view(3, 1, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225], device="cpu", dtype=torch.float32).view(3, 1, 1, 1)


class Processor:
    """Between bytes and the ImageNet scale that the model works in."""

    def to_tensor(self, frames):
        return (torch.from_numpy(frames).permute(3, 0, 1, 2) / 255 - MEAN) / STD

    def revert_tensor(self, video):
        return (video * STD + MEAN).clamp(0, 1)


class Autoencoder(AutoencoderKLMiniMaxH3):
    processor = Processor()
    parallel_tiling = False
    vae_ratio = 16

    def split_tiles(self, length, is_decoder):
        return self._split_tiles(length, self.tile_sample_min_height, self.tile_sample_min_overlap_height)

    def encode_images(self, image, use_fp16_latent):
        return self.encode_videos(np.array(image)[None], use_fp16_latent)

    def encode_videos(self, frames, use_fp16_latent):
        latents = self.encode(self.processor.to_tensor(frames)[None]).latent_dist.sample()
        return latents.half() if use_fp16_latent else latents

    def decode_base(self, latents):
        return self.decode(latents).sample


_SOURCE_CLASSES = {"Autoencoder": Autoencoder}


class VideoVAE(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    @classmethod
    def from_pretrained(cls, folder):
        return cls(Autoencoder.from_pretrained(Path(folder) / "source", torch_dtype=torch.float32))
