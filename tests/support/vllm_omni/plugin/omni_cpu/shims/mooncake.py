"""Mooncake's connector pins its pool, which takes an accelerator's driver."""

from omni_cpu.hooks import after_import


@after_import("mooncake")
def leave_the_pool_unpinned(_):
    import torch

    torch.Tensor.pin_memory = lambda tensor: tensor
