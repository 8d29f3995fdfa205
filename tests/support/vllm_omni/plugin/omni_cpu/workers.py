"""The workers of LLM stages: vLLM's CPU worker, driving vLLM-Omni's own model runners."""

import vllm.v1.worker.cpu.shm  # noqa: F401 (stand-ins for streams, which the next imports look up)
from vllm.v1.worker.cpu_model_runner import CPUModelRunner
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm_omni.worker.gpu_ar_model_runner import GPUARModelRunner
from vllm_omni.worker.gpu_generation_model_runner import GPUGenerationModelRunner
from vllm_omni.worker.mixins import OmniWorkerMixin


class ARRunner(GPUARModelRunner, CPUModelRunner):
    pass


class GenerationRunner(GPUGenerationModelRunner, CPUModelRunner):
    pass


class _Worker(OmniWorkerMixin, CPUWorker):
    def init_device(self):
        super().init_device()
        # It sizes a talker's buffers, and the CPU platform leaves it at None.
        self.compilation_config.max_cudagraph_capture_size = 0
        self.model_runner = self.model_runner_cls(self.vllm_config, self.device)


class ARWorker(_Worker):
    model_runner_cls = ARRunner


class GenerationWorker(_Worker):
    model_runner_cls = GenerationRunner
