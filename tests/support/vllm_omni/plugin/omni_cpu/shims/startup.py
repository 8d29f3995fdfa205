"""Shortens the start, nearly all of which is spent importing."""

import gc
from pathlib import Path

from omni_cpu.hooks import after_import


@after_import("torch.version")
def collect_garbage_seldom(_):
    gc.set_threshold(200_000)


@after_import("vllm.model_executor.models.registry")
def inspect_models_in_this_process(registry):
    """vLLM starts another Python for each model class, only to keep CUDA out of this one."""
    registry._run_in_subprocess = lambda inspect: inspect()


@after_import("vllm_omni.engine.stage_init_utils")
def keep_device_locks_at_home(module):
    """Each server on one machine has a simulated device 0 of its own, and need not wait for the others."""
    module.device_init_lock_path = lambda device, *_: str(Path.home() / f"device-{device}.lock")
