"""Qwen3-Omni, from transformers' reference model. It hears, sees, writes letters, and speaks noise."""

import string

import torch
from transformers import (
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
    Qwen3OmniMoeConfig,
    Qwen3OmniMoeForConditionalGeneration,
    Qwen3OmniMoeProcessor,
    WhisperFeatureExtractor,
)

from tests.support.vllm_omni.models import tokenizer, vocoders

WIDTH = 64
CODEBOOKS = 16
CODES = 2048
PATCHES = {"patch_size": 16, "temporal_patch_size": 2}

# vLLM-Omni has these ids in its code, so the tokenizer keeps the real model's.
ROLES = {"user": 872, "system": 8948, "assistant": 77091}
MARKS = {
    "<|im_start|>": 151644,
    "<|im_end|>": 151645,
    "<|vision_start|>": 151652,
    "<|vision_end|>": 151653,
    "<|image_pad|>": 151655,
    "<|video_pad|>": 151656,
    "<|audio_start|>": 151669,
    "<|audio_end|>": 151670,
    "<|audio_pad|>": 151675,
}
MEDIA_MARKS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "audio_token": "<|audio_pad|>",
    "vision_bos_token": "<|vision_start|>",
    "vision_eos_token": "<|vision_end|>",
    "audio_bos_token": "<|audio_start|>",
    "audio_eos_token": "<|audio_end|>",
}
MEDIA_IDS = {
    "image_token_id": MARKS["<|image_pad|>"],
    "video_token_id": MARKS["<|video_pad|>"],
    "audio_token_id": MARKS["<|audio_pad|>"],
    "vision_start_token_id": MARKS["<|vision_start|>"],
    "audio_start_token_id": MARKS["<|audio_start|>"],
    "audio_end_token_id": MARKS["<|audio_end|>"],
}
CODEC_IDS = {
    "codec_pad_id": 2148,
    "codec_bos_id": 2149,
    "codec_eos_token_id": 2150,
    "codec_nothink_id": 2155,
    "codec_think_bos_id": 2156,
    "codec_think_eos_id": 2157,
    "speaker_id": {"tiny": 2301},
}
CHAT_TEMPLATE = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{% for part in message.content %}
{%- if "image" in part.type %}<|vision_start|><|image_pad|><|vision_end|>
{%- elif "video" in part.type %}<|vision_start|><|video_pad|><|vision_end|>
{%- elif "audio" in part.type %}<|audio_start|><|audio_pad|><|audio_end|>
{%- else %}{{ part.text }}
{%- endif %}{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant{{ "\\n" }}"""

LAYERS = {
    "num_hidden_layers": 1,
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.2,
}
EXPERTS = LAYERS | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "rope_parameters": {"rope_type": "default", "mrope_section": [6, 5, 5], "mrope_interleaved": True},
}


def make(folder):
    text = tokenizer.write(
        folder, ROLES, MARKS, ROLES | MARKS, eos_token="<|im_end|>", extra_special_tokens=MEDIA_MARKS
    )
    _processor(text).save_pretrained(folder)
    config = Qwen3OmniMoeConfig(
        thinker_config=_thinker(len(text)),
        talker_config=_talker(),
        code2wav_config=LAYERS | {"decoder_dim": 64},
    )
    model = Qwen3OmniMoeForConditionalGeneration(config).eval()
    _keep_rows(model.thinker.lm_head, text.convert_tokens_to_ids(list(string.ascii_lowercase)))
    _keep_rows(model.talker.codec_head, range(CODES))
    vocoders.make_audible(model.code2wav, CODEBOOKS, CODES)
    model.to(torch.bfloat16).save_pretrained(folder)


def _keep_rows(head, tokens):
    """No other token can win. The end is not among them, so every answer is `max_tokens` long."""
    kept = torch.zeros(head.out_features, 1)
    kept[list(tokens)] = 1
    head.weight.mul_(kept)


def _processor(text):
    pixels = PATCHES | {"min_pixels": 32 * 32, "max_pixels": 64 * 64}
    return Qwen3OmniMoeProcessor(
        image_processor=Qwen2VLImageProcessor(**pixels),
        video_processor=Qwen2VLVideoProcessor(**pixels),
        feature_extractor=WhisperFeatureExtractor(feature_size=128),
        tokenizer=text,
        chat_template=CHAT_TEMPLATE,
    )


def _thinker(tokens):
    hearing = {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": WIDTH}
    sight = {"depth": 1, "num_heads": 2, "intermediate_size": WIDTH, "deepstack_visual_indexes": [0]}
    sight |= {"image_size": 768, "apply_vit_abs_pos_embed": True}
    return MEDIA_IDS | {
        "text_config": EXPERTS | {"vocab_size": tokens, "num_hidden_layers": 2},
        "audio_config": hearing | {"d_model": WIDTH, "output_dim": WIDTH, "downsample_hidden_size": 8},
        "vision_config": sight | PATCHES | {"hidden_size": WIDTH, "out_hidden_size": WIDTH},
        "initializer_range": 0.2,
    }


def _talker():
    return (MEDIA_IDS | CODEC_IDS) | {
        "text_config": EXPERTS | {"shared_expert_intermediate_size": 32},
        "code_predictor_config": LAYERS | {"num_code_groups": CODEBOOKS},
        "num_code_groups": CODEBOOKS,
        "thinker_hidden_size": WIDTH,
        "accept_hidden_layer": 1,
        "spatial_merge_size": 2,
        "initializer_range": 0.2,
    }
