"""What vLLM-Omni asks of a platform, answered for a CPU that passes for the devices a process is given."""

import os

import psutil
import torch
from vllm.platforms.cpu import CpuPlatform
from vllm_omni.platforms.interface import OmniPlatform, OmniPlatformEnum


def _always(value):
    return classmethod(lambda cls, *args, **kwargs: value)


class CpuOmniPlatform(OmniPlatform, CpuPlatform):
    _omni_enum = OmniPlatformEnum.OOT
    # The CPU's own variable names NUMA nodes, which `devices: "1"` must not select.
    device_control_env_var = "CUDA_VISIBLE_DEVICES"

    get_omni_ar_worker_cls = _always("omni_cpu.workers.ARWorker")
    get_omni_generation_worker_cls = _always("omni_cpu.workers.GenerationWorker")
    get_diffusion_worker_cls = _always("omni_cpu.diffusion.DiffusionWorker")
    get_diffusion_attn_backend_cls = _always("vllm_omni.diffusion.attention.backends.sdpa.SDPABackend")

    get_torch_device = _always(torch.device("cpu"))
    get_device_version = _always(None)
    is_available = _always(True)
    supports_torch_inductor = _always(False)
    supports_talker_mtp_graph_capture = _always(False)

    synchronize = empty_cache = reset_peak_memory_stats = _always(None)
    max_memory_allocated = max_memory_reserved = _always(0)

    @classmethod
    def get_device_count(cls):
        return os.environ.get(cls.device_control_env_var, "").count(",") + 1

    @classmethod
    def get_device_memory(cls, device=None):
        memory = psutil.virtual_memory()
        return memory.available, memory.total

    @classmethod
    def get_free_memory(cls, device=None):
        return cls.get_device_memory()[0]
