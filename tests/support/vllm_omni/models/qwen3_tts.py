"""Qwen3-TTS (CustomVoice) with one voice, `tiny`. It speaks noise, which depends on the text and the seed."""

import json

import torch
from safetensors.torch import save_file
from transformers import EncodecFeatureExtractor, Qwen3Config, Qwen3Model
from vllm_omni.model_executor.models.qwen3_tts.tokenizer_12hz import modeling_qwen3_tts_tokenizer_v2 as codec

from tests.support.vllm_omni.models import tokenizer, vocoders

WIDTH = 64
CODEBOOKS = 16
CODES = 2048
# The pipeline stops at token 2150, so the talker keeps the real model's vocabulary.
TALKER_TOKENS = 3072
CONTROL_TOKENS = {
    "codec_pad_id": 2148,
    "codec_bos_id": 2149,
    "codec_eos_token_id": 2150,
    "codec_think_id": 2154,
    "codec_nothink_id": 2155,
    "codec_think_bos_id": 2156,
    "codec_think_eos_id": 2157,
    "codec_language_id": {"english": 2050},
    "spk_id": {"tiny": 3000},
    "spk_is_dialect": {"tiny": False},
}
MARKS = {name: f"<|{name}|>" for name in ("im_start", "im_end", "tts_pad", "tts_bos", "tts_eos")}
LAYERS = {
    "num_hidden_layers": 1,
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
}


def make(folder):
    # The prompt is cut by position, so each role must be one token.
    text = tokenizer.write(folder, words=["assistant", "user"], special=MARKS.values())
    (folder / "config.json").write_text(json.dumps(_config(text), indent=2))
    save_file(_talker(len(text)), folder / "model.safetensors")
    _write_codec(folder / "speech_tokenizer")


def _config(text):
    talker = {
        "vocab_size": TALKER_TOKENS,
        "num_code_groups": CODEBOOKS,
        "text_vocab_size": len(text),
        "text_hidden_size": WIDTH,
        "position_id_per_seconds": 13,
        "rope_scaling": {"rope_type": "default", "mrope_section": [6, 5, 5], "interleaved": True},
        "code_predictor_config": LAYERS | {"vocab_size": CODES, "num_code_groups": CODEBOOKS},
    }
    return {
        "model_type": "qwen3_tts",
        "architectures": ["Qwen3TTSForConditionalGeneration"],
        "tts_model_type": "custom_voice",
        "speaker_encoder_config": {"enc_dim": WIDTH, "enc_channels": [16, 16, 16, 16, 48]},
        "talker_config": LAYERS | CONTROL_TOKENS | talker,
    } | {f"{name}_token_id": text.convert_tokens_to_ids(mark) for name, mark in MARKS.items()}


def _talker(text_tokens):
    """transformers has no Qwen3-TTS, but its two transformers are Qwen3's."""
    rows = {"model.text_embedding": text_tokens, "model.codec_embedding": TALKER_TOKENS}
    rows["codec_head"] = TALKER_TOKENS
    for n in range(CODEBOOKS - 1):
        rows[f"code_predictor.model.codec_embedding.{n}"] = rows[f"code_predictor.lm_head.{n}"] = CODES
    weights = {f"talker.{name}.weight": torch.randn(count, WIDTH) / 5 for name, count in rows.items()}
    for n in (1, 2):
        weights |= torch.nn.Linear(WIDTH, WIDTH).state_dict(prefix=f"talker.text_projection.linear_fc{n}.")
    for prefix in ("talker.model.", "talker.code_predictor.model."):
        model = Qwen3Model(Qwen3Config(vocab_size=1, initializer_range=0.1, **LAYERS))
        del model.embed_tokens
        weights |= model.state_dict(prefix=prefix)
    return weights


def _write_codec(folder):
    quantizer = {"codebook_dim": 16, "vector_quantization_hidden_dimension": 16, "num_quantizers": CODEBOOKS}
    config = codec.Qwen3TTSTokenizerV2Config(
        encoder_config=LAYERS | quantizer | {"num_filters": 4, "upsample_groups": WIDTH},
        decoder_config=LAYERS | {"latent_dim": WIDTH, "codebook_dim": 32, "decoder_dim": 64},
    )
    config.save_pretrained(folder)
    EncodecFeatureExtractor(sampling_rate=24000).save_pretrained(folder)
    weights = codec.Qwen3TTSTokenizerV2Encoder(config.encoder_config).state_dict(prefix="encoder.")
    decoder = codec.Qwen3TTSTokenizerV2Decoder(config.decoder_config).eval()
    vocoders.make_audible(decoder, CODEBOOKS, CODES)
    weights |= decoder.state_dict(prefix="decoder.")
    save_file({name: value.contiguous() for name, value in weights.items()}, folder / "model.safetensors")
