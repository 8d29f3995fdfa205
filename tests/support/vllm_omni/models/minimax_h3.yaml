apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata: {name: minimax-h3}
spec:
  model: /models/minimax_h3
  servedModelName: minimax-h3
  pipeline: minimax_h3_disaggregated
  placement:
    accelerators: [{platform: cpu}]
  deploy:
    base_config: minimax_h3_disaggregated.yaml
    model_runner: v1
    distributed_executor_backend: uni
    stages:
      # It stays in bfloat16: the DiT accepts no other conditioning.
      - stage_id: 0
        devices: "0"
        tensor_parallel_size: 1
        enforce_eager: true
        async_scheduling: false
        kv_cache_memory_bytes: 16777216
        max_model_len: 256
        max_num_batched_tokens: 64
        skip_mm_profiling: true
      - stage_id: 1
        devices: "0"
        enforce_eager: true
        parallel_config: {tensor_parallel_size: 1, ulysses_degree: 1, vae_patch_parallel_size: 1}
        default_sampling_params: {seed: 42, num_inference_steps: 3}
