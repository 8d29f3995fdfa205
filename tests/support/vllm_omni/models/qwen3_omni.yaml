# Tiny Qwen3-Omni. An answer is 12 letters and two seconds of sound.
# The talker's code fixes its tensors at bfloat16, so the stages keep the real model's dtype.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model: /models/qwen3_omni
  servedModelName: omni
  pipeline: qwen3_omni_moe
  deploy:
    async_chunk: true
    enable_prefix_caching: false
    distributed_executor_backend: uni
    connectors:
      chunks:
        name: SharedMemoryConnector
        extra:
          initial_codec_chunk_frames: 4
          codec_chunk_frames: 10
          codec_left_context_frames: 25
    stages:
      - stage_id: 0
        devices: "0"
        gpu_memory_utilization: 0.3
        moe_backend: auto
        enforce_eager: true
        async_scheduling: false
        kv_cache_memory_bytes: 16777216
        max_num_seqs: 4
        max_num_batched_tokens: 2048
        max_model_len: 2048
        default_sampling_params: {temperature: 0.0, max_tokens: 12}
      - stage_id: 1
        devices: "1"
        gpu_memory_utilization: 0.3
        moe_backend: auto
        enforce_eager: true
        async_scheduling: false
        kv_cache_memory_bytes: 16777216
        max_num_seqs: 4
        max_num_batched_tokens: 2048
        max_model_len: 2048
        input_connectors: {from_stage_0: chunks}
        default_sampling_params: {seed: 42, temperature: 0.9, top_k: 50, max_tokens: 25}
      - stage_id: 2
        devices: "1"
        gpu_memory_utilization: 0.3
        enforce_eager: true
        async_scheduling: false
        kv_cache_memory_bytes: 16777216
        max_num_seqs: 4
        max_num_batched_tokens: 8192
        max_model_len: 8192
        input_connectors: {from_stage_1: chunks}
        default_sampling_params: {temperature: 0.0, max_tokens: 8192}
  placement:
    accelerators:
      - platform: cpu
