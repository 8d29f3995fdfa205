# Upstream's own deploy file for HunyuanImage-3, with each stage on one CPU.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata: {name: hunyuan-image3}
spec:
  model: /models/hunyuan_image3
  pipeline: hunyuan_image3_t2i
  placement:
    accelerators: [{platform: cpu}]
  deploy:
    base_config: hunyuan_image_3_moe.yaml
    model_runner: v1
    stages:
      - stage_id: 0
        devices: "0"
        tensor_parallel_size: 1
        async_scheduling: false
        distributed_executor_backend: uni
        kv_cache_memory_bytes: 16777216
        max_num_batched_tokens: 8192
        skip_mm_profiling: true
      - stage_id: 1
        devices: "0"
        parallel_config: {tensor_parallel_size: 1}
        default_sampling_params: {num_inference_steps: 2}
