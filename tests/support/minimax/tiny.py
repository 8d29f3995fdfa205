"""MiniMax-H3 in diffusers' layout, with random weights, and the shipped manifest pointed at it."""

import json

import yaml

from hack import paths
from tests.support.vllm_omni.models import tokenizer

WIDTH = 32
VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
# 16:9 comes out as 64x32.
GEOMETRY = {"canvas_short_edge": 32, "canvas_max_pixels": 32 * 64, "reference_image_short_edge": 64}


def manifest(folder, workflows=None):
    """With `workflows`, it has no default task."""
    document = yaml.safe_load((paths.ROOT / "deploy/minimax-h3-native.yaml").read_text())
    spec = document["spec"]
    spec["model"] = str(folder)
    del spec["placement"], spec["stages"]
    for stage in spec["deploy"]["stages"]:
        stage["devices"] = "cpu"
        if workflows:
            stage |= {"workflows": workflows, "default_sampling_params": {}}
    return document


def make(folder):
    import diffusers
    import torch

    torch.manual_seed(0)
    components = {
        **_conditioner(folder),
        "vae": diffusers.AutoencoderKLMiniMaxH3(
            block_out_channels=(4,) * 6,
            layers_per_block=1,
            norm_num_groups=1,
            decoder_num_layers=1,
            decoder_num_attention_heads=1,
            decoder_attention_head_dim=WIDTH,
        ),
        "audio_vae": diffusers.AutoencoderKLMiniMaxH3Audio(
            encoder_dim=2,
            encoder_rates=(8, 10, 10),
            latent_dim=WIDTH,
            num_attention_heads=1,
            decoder_dim=16,
            decoder_rates=(10, 10, 8),
            decoder_kernel_sizes=(20, 20, 16),
            resblock_kernel_sizes=(3,),
            resblock_dilation_sizes=((1,),),
            latents_mean=[0.0] * 32,
            latents_std=[1.0] * 32,
        ),
        "transformer": _transformer(),
        "transformer_ref": _transformer(),
        "scheduler": diffusers.MiniMaxH3Scheduler(shift=12.0),
        "audio_scheduler": diffusers.MiniMaxH3Scheduler(shift=3.0),
    }
    index = {"_class_name": "MiniMaxH3ModularPipeline", "_blocks_class_name": "MiniMaxH3Blocks", **GEOMETRY}
    for name, component in components.items():
        component.save_pretrained(folder / name)
        kind = [type(component).__module__.partition(".")[0], type(component).__name__]
        index[name] = [
            *kind,
            {"pretrained_model_name_or_path": str(folder), "subfolder": name, "type_hint": kind},
        ]
    (folder / "modular_model_index.json").write_text(json.dumps(index))
    return folder


def _conditioner(folder):
    import transformers

    words = tokenizer.write(folder / "tokenizer", special=VISION_TOKENS.values(), pad_token="!")
    patches = {"patch_size": 16, "temporal_patch_size": 2}
    rope = {"rope_type": "default", "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH}
    config = transformers.Qwen3VLConfig(
        text_config={
            "vocab_size": len(words),
            "num_hidden_layers": 51,  # The blocks read the 50th hidden state, which must not be the last.
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "head_dim": WIDTH,
            "rope_parameters": rope,
            **sizes,
        },
        vision_config={
            "depth": 2,
            "num_heads": 1,
            "out_hidden_size": WIDTH,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [0],
            **sizes,
            **patches,
        },
        **{key: words.convert_tokens_to_ids(token) for key, token in VISION_TOKENS.items()},
    )
    pixels = {"size": {"shortest_edge": 32 * 32, "longest_edge": 256 * 256}, "merge_size": 2, **patches}
    processor = transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(**pixels), words, transformers.Qwen3VLVideoProcessor(**pixels)
    )
    model = transformers.Qwen3VLForConditionalGeneration(config)
    return {"text_encoder": model, "tokenizer": words, "processor": processor}


def _transformer():
    import diffusers

    widths = ("hidden_size", "ffn_dim", "text_dim", "freq_dim", "time_embed_hidden_dim", "time_embed_dim")
    return diffusers.MiniMaxH3Transformer3DModel(
        num_attention_heads=2,
        attention_head_dim=WIDTH // 2,
        num_layers=1,
        num_refiner_layers=1,
        rope_freq_dim=2,
        **dict.fromkeys(widths, WIDTH),
    )
