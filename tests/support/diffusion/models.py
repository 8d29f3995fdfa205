"""Real architectures at tiny sizes. Each VAE shrinks by 8, as the published one does."""

import diffusers
import torch
import transformers

from tests.support.vllm_omni.models import tokenizer as bytewise

TEMPLATE = "{% for turn in messages %}<s>{{ turn.content }}</s>{% endfor %}<s>"
VOCABULARY = 260
VAE = {
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "block_out_channels": (8,) * 4,
    "layers_per_block": 1,
    "latent_channels": 4,
    "norm_num_groups": 2,
}


def tokenizer(folder):
    settings = {"pad_token": "<pad>", "chat_template": TEMPLATE, "model_max_length": 77}
    return bytewise.write(folder, special=["<pad>", "<s>", "</s>"], **settings)


def _qwen3(layers):
    return transformers.Qwen3Config(
        vocab_size=VOCABULARY,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=layers,
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=8,
        initializer_range=0.5,
    )


def klein(tokenizer, is_distilled=True):
    transformer = diffusers.Flux2Transformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=1,
        joint_attention_dim=24,
        axes_dims_rope=(4, 4, 4, 4),
        guidance_embeds=False,
    )
    # Otherwise the text would count for so little that a wrong prompt could give the same pixels.
    transformer.transformer_blocks[0].attn.add_v_proj.weight.mul_(30)
    vae = diffusers.AutoencoderKLFlux2(**VAE)
    vae.bn.running_mean.normal_()
    return diffusers.Flux2KleinPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae=vae,
        # The pipeline reads layers 9, 18 and 27.
        text_encoder=transformers.Qwen3ForCausalLM(_qwen3(28)),
        tokenizer=tokenizer,
        transformer=transformer,
        is_distilled=is_distilled,
    )


def klein_base(tokenizer):
    return klein(tokenizer, is_distilled=False)


def z_image(tokenizer):
    transformer = diffusers.ZImageTransformer2DModel(
        in_channels=4,
        dim=32,
        n_layers=1,
        n_refiner_layers=1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=8,
        axes_dims=[8, 4, 4],
    )
    for token in (transformer.x_pad_token, transformer.cap_pad_token):
        torch.nn.init.normal_(token)
    return diffusers.ZImagePipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        vae=diffusers.AutoencoderKL(**VAE, scaling_factor=0.36, shift_factor=0.12),
        text_encoder=transformers.Qwen3Model(_qwen3(2)),
        tokenizer=tokenizer,
        transformer=transformer,
    )


def wan(tokenizer):
    text = transformers.UMT5Config(
        vocab_size=VOCABULARY, d_model=8, d_kv=8, d_ff=8, num_layers=1, num_heads=1
    )
    return diffusers.WanPipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.UMT5EncoderModel(text),
        vae=diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        scheduler=diffusers.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True),
        transformer=diffusers.WanTransformer3DModel(
            num_attention_heads=1, attention_head_dim=12, text_dim=8, ffn_dim=16, num_layers=1
        ),
    )


def _clip():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "projection_dim": 8, "num_attention_heads": 1}
    return transformers.CLIPTextConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes)


def _stable(tokenizer, **conditioning):
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        block_out_channels=(16,),
        layers_per_block=1,
        norm_num_groups=2,
        **conditioning,
    )
    return {
        "vae": diffusers.AutoencoderKL(**VAE),
        "text_encoder": transformers.CLIPTextModel(_clip()),
        "tokenizer": tokenizer,
        "unet": unet,
        "scheduler": diffusers.EulerAncestralDiscreteScheduler(steps_offset=1),
    }


def sdxl(tokenizer):
    added = {"addition_time_embed_dim": 2, "projection_class_embeddings_input_dim": 6 * 2 + 8}
    return diffusers.StableDiffusionXLPipeline(
        **_stable(tokenizer, cross_attention_dim=16, addition_embed_type="text_time", **added),
        text_encoder_2=transformers.CLIPTextModelWithProjection(_clip()),
        tokenizer_2=tokenizer,
    )


def stable_diffusion(tokenizer, kind=diffusers.StableDiffusionPipeline):
    """It has no modular blocks."""
    unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    return kind(**_stable(tokenizer, cross_attention_dim=8), **unchecked)


def inpainting(tokenizer):
    return stable_diffusion(tokenizer, diffusers.StableDiffusionInpaintPipeline)
