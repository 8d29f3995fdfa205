"""What HunyuanImage-3 needs to run on a CPU."""

from omni_cpu.hooks import after_import


@after_import("vllm.platforms.cpu")
def attend_in_plain_torch(module):
    """Only for models whose image tokens see each other, which vLLM's CPU kernel would ignore."""
    choose = module.CpuPlatform.get_attn_backend_cls.__func__

    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, **kwargs):
        if attn_selector_config.use_mm_prefix:
            return "omni_cpu.hunyuan_attention.Backend"
        return choose(cls, selected_backend, attn_selector_config, **kwargs)

    module.CpuPlatform.get_attn_backend_cls = classmethod(get_attn_backend_cls)


@after_import("vllm_omni.diffusion.models.hunyuan_image3.hunyuan_image3_transformer")
def compile_nothing(_):
    """vLLM compiles the activation of the DiT's shared experts, even with `enforce_eager`."""
    from vllm.model_executor.custom_op import CustomOp

    CustomOp.maybe_compile = lambda self, function, **_: function


@after_import("vllm_omni.diffusion.models.hunyuan_image3.autoencoder")
def normalise_groups_in_float32(_):
    """As a GPU's autocast does. The VAE's weights are bfloat16, and its activations float16."""
    import torch

    plain = torch.nn.GroupNorm.forward

    def forward(self, x):
        if not torch.is_autocast_enabled("cpu") or not self.affine:
            return plain(self, x)
        return torch.group_norm(x.float(), self.num_groups, self.weight.float(), self.bias.float(), self.eps)

    torch.nn.GroupNorm.forward = forward
