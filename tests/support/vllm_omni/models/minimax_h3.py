"""MiniMax-H3: Qwen3-VL encodes the prompt, and one DiT denoises video and sound together.

The layout is that of the real FL2VA partition, which starts from text, or from a first or last frame.
"""

import json
import shutil
from pathlib import Path

import torch
import transformers
import yaml
from safetensors.torch import save_file

from tests.support.vllm_omni.models import tokenizer
from tests.support.vllm_omni.models.minimax_h3_code.audio_vae import DacAudioVAE
from tests.support.vllm_omni.models.minimax_h3_code.video_vae import Autoencoder

CODE = Path(__file__).with_name("minimax_h3_code")

# Upstream fixes these, whatever the checkpoint says.
TEXT_WIDTH, TEXT_LAYERS = 5120, 50
VIDEO_CHANNELS, AUDIO_CHANNELS = 24, 32

WIDTH = 32
VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
END = "<|im_end|>"


def make(folder):
    partition = folder / "FL2VA"
    for part in (text_encoder, transformer, video_vae, audio_vae):
        (partition / part.__name__).mkdir(parents=True)
        part(partition / part.__name__)
    write_json(folder / "model_index.json", _class_name="MiniMaxH3ModularPipeline")
    write_json(
        partition / "model_index.json", _class_name="MiniMaxH3Pipeline", _minimax_h3={"partition": "fl2va"}
    )


def text_encoder(folder):
    words = tokenizer.write(folder, special=[END, *VISION_TOKENS.values()], eos_token=END, pad_token=END)
    patches = {"patch_size": 16, "temporal_patch_size": 2}
    config = transformers.Qwen3VLConfig(
        text_config={
            "vocab_size": len(words),
            "hidden_size": TEXT_WIDTH,
            "num_hidden_layers": TEXT_LAYERS,
            "intermediate_size": 8,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "head_dim": WIDTH,
            "rope_parameters": {
                "rope_type": "default",
                "mrope_section": [6, 5, 5],
                "mrope_interleaved": True,
            },
        },
        vision_config={
            "depth": 2,
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_heads": 1,
            "out_hidden_size": TEXT_WIDTH,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [0],
            **patches,
        },
        **{key: words.convert_tokens_to_ids(token) for key, token in VISION_TOKENS.items()},
    )
    transformers.Qwen3VLForConditionalGeneration(config).bfloat16().save_pretrained(folder)
    pixels = {"size": {"shortest_edge": 32 * 32, "longest_edge": 128 * 128}, "merge_size": 2, **patches}
    transformers.Qwen2VLImageProcessor(**pixels).save_pretrained(folder)
    transformers.Qwen3VLVideoProcessor(**pixels).save_pretrained(folder)


def transformer(folder):
    """Upstream's class needs a process group, so the weights are listed here."""
    widths = (
        "hidden_size",
        "ffn_hidden_size",
        "timestep_input_dim",
        "time_embed_hidden_size",
        "time_embed_dim",
    )
    write_json(
        folder / "config.json",
        _class_name="MiniMaxH3DiTModel",
        num_layers=1,
        token_refiner_num_layers=1,
        num_attention_heads=2,
        attention_head_dim=WIDTH // 2,
        rope_inv_freq_len=2,
        adaln_out_features=18 * WIDTH,
        final_adaln_out_features=2 * WIDTH,
        **dict.fromkeys(widths, WIDTH),
    )
    weights = {
        **linear("video_patch_proj", inputs=4 * VIDEO_CHANNELS),
        **linear("audio_patch_proj", inputs=AUDIO_CHANNELS),
        **linear("condition_proj", inputs=TEXT_WIDTH),
        **linear("time_embedder.proj_in"),
        **linear("time_embedder.proj_out"),
        "rope.inv_freq": torch.tensor([1.0, 0.01]),
        **block("token_refiner.blocks.0"),
        "token_refiner.final_norm.weight": torch.ones(WIDTH),
        **block("blocks.0"),
        **linear("blocks.0.adaln_proj.linear", outputs=18 * WIDTH),
        "final_layer.norm.weight": torch.ones(WIDTH),
        **linear("final_layer.adaln_proj.linear", outputs=2 * WIDTH),
        **linear("final_layer.video_out", outputs=4 * VIDEO_CHANNELS),
        **linear("final_layer.audio_out", outputs=AUDIO_CHANNELS),
    }
    save_file(weights, folder / "model.safetensors")


def block(name):
    norms = {"norm1": WIDTH, "norm2": WIDTH, "attn.q_norm": WIDTH // 2, "attn.k_norm": WIDTH // 2}
    matrices = {"attn.qkv_proj": 3 * WIDTH, "attn.out_proj": WIDTH, "mlp.fc1": 2 * WIDTH, "mlp.fc2": WIDTH}
    return {
        **{f"{name}.{norm}.weight": torch.ones(size) for norm, size in norms.items()},
        **{f"{name}.{layer}.weight": matrix(WIDTH, outputs) for layer, outputs in matrices.items()},
    }


def linear(name, inputs=WIDTH, outputs=WIDTH):
    return {f"{name}.weight": matrix(inputs, outputs), f"{name}.bias": torch.randn(outputs) / 2}


def matrix(inputs, outputs):
    return torch.randn(outputs, inputs) / inputs**0.5


def video_vae(folder):
    Autoencoder(
        block_out_channels=(4,) * 6,
        layers_per_block=1,
        norm_num_groups=1,
        decoder_num_layers=1,
        decoder_num_attention_heads=1,
        decoder_attention_head_dim=WIDTH,
    ).save_pretrained(folder / "source")
    unused = ("encoder_tiling", "decoder_tiling", "parallel_tiling", "encoder_parallel", "decoder_parallel")
    write_autoencoder(
        folder,
        "video_vae.VideoVAE",
        VIDEO_CHANNELS,
        source_class_name="Autoencoder",
        source_path="source",
        source_safetensors_path="diffusion_pytorch_model.safetensors",
        vae_clip_length=17,
        vae_token_drop=3,
        vae_tile_size=256,
        vae_tile_overlap_min=64,
        vae_chunk_dim=-1,
        **{f"vae_{switch}": 0 for switch in unused},
    )


def audio_vae(folder):
    sizes = {"decoder_dim": WIDTH, "vae_latent_channels": AUDIO_CHANNELS}
    metadata = {
        "encoder_rates": [8, 10, 10],
        "decoder_rates": [10, 10, 8],
        "attn_proj": True,
        "decoder_type": "bigvgan",
        "sample_rate": 32000,
    }
    save_file(DacAudioVAE(**metadata, **sizes).state_dict(), folder / "model.safetensors")
    (folder / "config.yaml").write_text(yaml.safe_dump({"model_config": sizes}))
    write_json(folder / "metadata.json", metadata={"kwargs": metadata})
    write_autoencoder(
        folder,
        "audio_vae.AudioVAE",
        AUDIO_CHANNELS,
        sample_rate=metadata["sample_rate"],
        source_config_path="config.yaml",
        source_metadata_path="metadata.json",
        source_safetensors_path="model.safetensors",
    )


def write_autoencoder(folder, entry_point, channels, **settings):
    for module in (folder.name, "parallel"):
        shutil.copy(CODE / f"{module}.py", folder)
    write_json(
        folder / "config.json",
        auto_map={"AutoModel": entry_point},
        latent_channels=channels,
        latents_mean=[0.0] * channels,
        latents_std=[1.0] * channels,
        **settings,
    )


def write_json(path, **content):
    path.write_text(json.dumps(content, indent=2))
