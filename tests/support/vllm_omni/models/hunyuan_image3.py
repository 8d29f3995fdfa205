"""HunyuanImage-3 with random weights: two layers of four experts, and pictures of 64 by 64.

The checkpoint has the release's weight names and the token ids that upstream hard-codes. The DiT
reuses the AR stage's KV cache only up to `</think>` or `</recaption>`, which a random model would
never say, so a few channels of the language model are set by hand to recite a script.
"""

import json
from itertools import pairwise

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Siglip2VisionConfig, Siglip2VisionModel
from vllm_omni.diffusion.models.hunyuan_image3 import hunyuan_image3_transformer as dit
from vllm_omni.diffusion.models.hunyuan_image3.autoencoder import AutoencoderKLConv3D
from vllm_omni.diffusion.models.hunyuan_image3.prompt_utils import HUNYUAN_IMAGE3_SPECIAL_TOKEN_IDS

WIDTH, LAYERS, EXPERTS, HEADS, KV_HEADS, HEAD = 64, 2, 4, 4, 2, 32
SIDE, SHRINK, LATENT = 64, 4, 4
END = "<|endoftext|>"

SPECIAL = {
    **HUNYUAN_IMAGE3_SPECIAL_TOKEN_IDS,
    **{f"<img_ratio_{n}>": 128044 + n for n in range(33)},
    **{f"<img_ratio_{33 + n}>": 130103 + n for n in range(4)},
    "<pad>": 128009,
    "<timestep>": 128017,
    f"<img_size_{SIDE}>": 128034,
    "<joint_img_sep>": 128077,
}
VOCABULARY = 130112

# Each token here is followed by the next, and any other by the end of the text.
SCRIPT = [
    ["<think>", *"HM", "</think>"],
    ["<recaption>", *"FOX", "</recaption>"],
    [f"<img_size_{SIDE}>", "<img_ratio_8>"],
    ["Ġ", *"YES"],  # a space, with which "Assistant: " ends
]
FOLLOWS = [pair for line in SCRIPT for pair in pairwise(line)]
SCRIPTED = len(FOLLOWS) + 1  # the channels that it takes; no layer writes to them

VISION = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_channels": 3,
    "num_patches": 16,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
CONFIG = {
    "architectures": ["HunyuanImage3ForCausalMM"],
    "model_type": "hunyuan_image_3_moe",
    "auto_map": {"AutoConfig": "configuration_hunyuan.HunyuanImage3Config"},
    "dtype": "bfloat16",
    "transformers_version": transformers.__version__,
    "vocab_size": VOCABULARY,
    "bos_token_id": SPECIAL["<|startoftext|>"],
    "eos_token_id": SPECIAL[END],
    "pad_token_id": SPECIAL["<pad>"],
    "tie_word_embeddings": False,
    "hidden_size": WIDTH,
    "hidden_act": "silu",
    "initializer_range": 0.02,
    "rms_norm_eps": 1e-5,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD,
    "attention_head_dim": HEAD,
    "use_qk_norm": True,
    "max_position_embeddings": 8192,
    "rope_theta": 10000.0,
    "intermediate_size": WIDTH,
    "num_experts": EXPERTS,
    "moe_intermediate_size": [WIDTH] * LAYERS,
    "moe_topk": [2] * LAYERS,
    "moe_layer_num_skipped": 0,
    "use_mixed_mlp_moe": True,
    "num_shared_expert": [1] * LAYERS,
    "image_base_size": SIDE,
    "img_proj_type": "unet",
    "patch_size": 1,
    "patch_embed_hidden_dim": 32,
    "vae_downsample_factor": [SHRINK, SHRINK],
    "vae": {
        "in_channels": 3,
        "out_channels": 3,
        "latent_channels": LATENT,
        "block_out_channels": [32, 32, 32],
        "layers_per_block": 0,
        "ffactor_spatial": SHRINK,
        "ffactor_temporal": 1,
        "sample_size": SIDE,
        "sample_tsize": 1,
    },
    "vit": VISION,
    "vit_processor": {"max_num_patches": 16, "patch_size": 16},
    "vit_aligner": {"projector_type": "mlp_gelu", "input_dim": 32, "n_embed": WIDTH, "depth": 2},
}
GENERATION = {
    "eos_token_id": SPECIAL[END],
    "flow_shift": 3.0,
    "sequence_template": "instruct",
    "drop_think": False,
}
# Like the release, the checkpoint brings its own configuration class: transformers has none.
CONFIG_CLASS = """\
from transformers import PretrainedConfig


class HunyuanImage3Config(PretrainedConfig):
    model_type = "hunyuan_image_3_moe"
    use_cache = True
"""
CHAT_TEMPLATE = (
    "<|startoftext|>{% for message in messages %}User: {{ message.content }}\n\n{% endfor %}Assistant: "
)


def make(folder):
    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(folder)
    weights = language_weights() | image_weights()
    teach_script(weights, tokenizer.convert_tokens_to_ids)
    save_file({name: w.bfloat16() for name, w in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "generation_config.json").write_text(json.dumps(GENERATION))
    (folder / "configuration_hunyuan.py").write_text(CONFIG_CLASS)


def make_tokenizer():
    """One token for each byte, and unused ones that put the special tokens at their ids."""
    named = dict(enumerate(sorted(pre_tokenizers.ByteLevel.alphabet())))
    named |= {number: token for token, number in SPECIAL.items()}
    core = Tokenizer(models.BPE({named.get(n, f"#{n}"): n for n in range(VOCABULARY)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(list(SPECIAL))
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<|startoftext|>",
        eos_token=END,
        pad_token="<pad>",
        chat_template=CHAT_TEMPLATE,
    )


def random(*shape):
    """Weights that keep the scale of what they multiply."""
    return torch.randn(shape) * torch.Size(shape[1:]).numel() ** -0.5


def language_weights():
    weights = {
        "model.wte.weight": torch.randn(VOCABULARY, WIDTH),
        "model.ln_f.weight": torch.ones(WIDTH),
        "lm_head.weight": random(VOCABULARY, WIDTH) / 10,
    }
    for n in range(LAYERS):
        weights |= {f"model.layers.{n}.{name}.weight": w for name, w in layer_weights().items()}
    return weights


def layer_weights():
    weights = {
        "input_layernorm": torch.ones(WIDTH),
        "self_attn.qkv_proj": random((HEADS + 2 * KV_HEADS) * HEAD, WIDTH),
        # Sharp attention, so that a few tokens of the prompt matter among many of the image.
        "self_attn.query_layernorm": torch.full([HEAD], 3.0),
        "self_attn.key_layernorm": torch.ones(HEAD),
        "self_attn.o_proj": random(WIDTH, HEADS * HEAD),
        "post_attention_layernorm": torch.ones(WIDTH),
        "mlp.gate.wg": random(EXPERTS, WIDTH),
    }
    for expert in ["shared_mlp", *(f"experts.{n}" for n in range(EXPERTS))]:
        weights[f"mlp.{expert}.gate_and_up_proj"] = random(2 * WIDTH, WIDTH)
        weights[f"mlp.{expert}.down_proj"] = random(WIDTH, WIDTH)
    return weights


def image_weights():
    """Drawn anew, as some of these layers start at zero, which would hide the language model."""
    parts = {
        "vae": AutoencoderKLConv3D(**CONFIG["vae"]),
        "vision_model": Siglip2VisionModel(Siglip2VisionConfig(**VISION, vision_use_head=False)),
        "vision_aligner": dit.LightProjector(CONFIG["vit_aligner"]),
        "patch_embed": dit.UNetDown(1, LATENT, WIDTH, 32, WIDTH),
        "final_layer": dit.UNetUp(1, WIDTH, WIDTH, 32, LATENT, out_norm=True),
        "timestep_emb": dit.TimestepEmbedder(WIDTH),
        "time_embed": dit.TimestepEmbedder(WIDTH),
        "time_embed_2": dit.TimestepEmbedder(WIDTH),
    }
    weights = torch.nn.ModuleDict(parts).state_dict()
    return {name: random(*w.shape) if w.dim() > 1 else w for name, w in weights.items()}


def teach_script(weights, id_of):
    """Give each step a channel, which one token's embedding sets and the next one's logit reads."""
    embedding, head = weights["model.wte.weight"], weights["lm_head.weight"]
    for name, weight in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight[:SCRIPTED] = 0
    embedding[:, :SCRIPTED] = head[:, :SCRIPTED] = 0
    embedding[:, 0], head[id_of(END), 0] = 1, 20
    for channel, (token, following) in enumerate(FOLLOWS, start=1):
        embedding[id_of(token), channel], head[id_of(following), channel] = 2, 20
