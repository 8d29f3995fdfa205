"""The audio autoencoder: 800 samples to 32 channels."""

import json
from pathlib import Path

import torch
import yaml
from diffusers import AutoencoderKLMiniMaxH3Audio
from safetensors.torch import load_file


def _load_yaml(path):
    return yaml.safe_load(path.read_text())


class DacAudioVAE(AutoencoderKLMiniMaxH3Audio):
    def __init__(self, *, attn_proj, decoder_type, vae_latent_channels, sample_rate, decoder_rates, **sizes):
        super().__init__(
            encoder_dim=2,
            latent_dim=vae_latent_channels,
            latent_channels=vae_latent_channels,
            num_attention_heads=1,
            decoder_rates=decoder_rates,
            decoder_kernel_sizes=[2 * rate for rate in decoder_rates],
            resblock_kernel_sizes=[3],
            resblock_dilation_sizes=[[1]],
            sampling_rate=sample_rate,
            **sizes,
        )
        self.attn_proj = attn_proj

    def preprocess(self, waveform, sample_rate):
        return torch.nn.functional.pad(waveform, (0, -waveform.shape[-1] % self.hop_length))


class AudioVAE(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    @classmethod
    def from_pretrained(cls, folder):
        folder = Path(folder)
        metadata = json.loads((folder / "metadata.json").read_text())["metadata"]["kwargs"]
        model = DacAudioVAE(**metadata, **_load_yaml(folder / "config.yaml")["model_config"]).float()
        model.load_state_dict(load_file(folder / "model.safetensors"))
        return cls(model)

    def decode(self, latents):
        return self.model.decode(latents).sample
