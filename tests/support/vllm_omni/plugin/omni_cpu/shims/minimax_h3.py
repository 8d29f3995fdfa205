"""What MiniMax-H3 needs on a CPU."""

from omni_cpu.hooks import after_import


@after_import("vllm_omni.diffusion.attention.backends.sdpa")
def attend_as_on_cuda(sdpa):
    """It is plain torch, but upstream picks the method by platform and has none for a CPU."""
    sdpa.SDPAImpl.forward = sdpa.SDPAImpl.forward_cuda
