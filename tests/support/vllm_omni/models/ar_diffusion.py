"""A Stable Diffusion that paints 32 by 32 pixels, and in `writer/` a Llama that writes its captions."""

import string

from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer, LlamaConfig, LlamaForCausalLM

from tests.support.vllm_omni.models import tokenizer

CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
CAPTION_WIDTH = 16


def make(folder):
    _painter().save_pretrained(folder)
    _write_writer(folder / "writer")


def _write_writer(folder):
    text = tokenizer.write(folder, special=["</s>"], eos_token="</s>", chat_template=CHAT_TEMPLATE)
    config = LlamaConfig(
        vocab_size=len(text),
        bos_token_id=None,
        eos_token_id=text.eos_token_id,
        num_hidden_layers=1,
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=2,
        initializer_range=0.2,
    )
    writer = LlamaForCausalLM(config)
    # Only letters can win, since the painter reads nothing else.
    letters = text.convert_tokens_to_ids(list(string.ascii_lowercase))
    writer.lm_head.weight[[token for token in range(len(text)) if token not in letters]] = 0
    writer.save_pretrained(folder)


def _painter():
    tokens = ["<|startoftext|>", "<|endoftext|>"]
    tokens += [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    reader = CLIPTextConfig(
        vocab_size=len(tokens),
        bos_token_id=0,
        eos_token_id=1,
        num_hidden_layers=1,
        hidden_size=CAPTION_WIDTH,
        intermediate_size=CAPTION_WIDTH,
        num_attention_heads=2,
    )
    blocks = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}
    return StableDiffusionPipeline(
        tokenizer=CLIPTokenizer({token: n for n, token in enumerate(tokens)}, [], model_max_length=16),
        text_encoder=CLIPTextModel(reader),
        # Cross-attention is the only way for the caption to reach the image.
        unet=UNet2DConditionModel(
            sample_size=16,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=CAPTION_WIDTH,
            attention_head_dim=2,
            **blocks,
        ),
        vae=AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **blocks
        ),
        scheduler=DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
