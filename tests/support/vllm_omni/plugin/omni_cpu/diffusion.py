"""The worker of diffusion stages: upstream's own, with nothing to copy from a device."""

import torch
import vllm.v1.worker.cpu.shm  # noqa: F401 (stand-ins for streams and pinned memory)
from vllm_omni.diffusion import ipc
from vllm_omni.diffusion.worker import diffusion_worker


class DiffusionWorker(diffusion_worker.DiffusionWorker):
    def __init__(self, *args, **kwargs):
        torch.accelerator.current_accelerator = lambda *args, **kwargs: torch.device("cpu")
        diffusion_worker.pack_diffusion_output_shm = _pack_without_a_stream
        super().__init__(*args, **kwargs)


def _pack_without_a_stream(output, d2h_stream=None):
    return ipc.pack_diffusion_output_shm(output)
