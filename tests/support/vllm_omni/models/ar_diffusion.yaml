# A tiny language model feeding a tiny diffusion model. The tests' plugin registers this pipeline with
# vLLM-Omni. The catalogue lacks it, so Omnistage learns its stages from `deploy`.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: painter
spec:
  model: /models/ar_diffusion
  servedModelName: painter
  runtime: vllm-omni
  pipeline: ar_diffusion
  deploy:
    async_chunk: false
    dtype: float32
    distributed_executor_backend: uni
    stages:
      - stage_id: 0
        devices: "0"
        gpu_memory_utilization: 0.3
        enforce_eager: true
        async_scheduling: false
        kv_cache_memory_bytes: 16777216
        max_num_seqs: 4
        max_model_len: 512
        default_sampling_params: {temperature: 0.0, max_tokens: 12}
      - stage_id: 1
        devices: "0"
        diffusion_load_format: diffusers
        default_sampling_params: {num_inference_steps: 2, height: 32, width: 32}
  placement:
    accelerators:
      - platform: cpu
