# Tiny Qwen3-TTS. An answer is 40 frames of 80 ms, sent to Code2Wav in chunks of 1, 10, 10, 10 and 9.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: tts
spec:
  model: /models/qwen3_tts
  servedModelName: tts
  pipeline: qwen3_tts
  deploy:
    model_runner: v1
    async_chunk: true
    dtype: float32
    enable_prefix_caching: false
    distributed_executor_backend: uni
    connectors:
      chunks:
        name: SharedMemoryConnector
        extra:
          codec_streaming: true
          initial_codec_chunk_frames: 1
          codec_chunk_frames: 10
          codec_left_context_frames: 72
    stages:
      - stage_id: 0
        devices: "0"
        gpu_memory_utilization: 0.3
        enforce_eager: true
        async_scheduling: false
        kv_cache_memory_bytes: 16777216
        max_num_seqs: 4
        max_num_batched_tokens: 512
        max_model_len: 4096
        output_connectors: {to_stage_1: chunks}
        default_sampling_params: {temperature: 0.9, top_k: 50, min_tokens: 2, max_tokens: 41}
        subtalker_sampling_params: {do_sample: true, temperature: 0.9, top_k: 50}
      - stage_id: 1
        devices: "0"
        gpu_memory_utilization: 0.3
        enforce_eager: true
        async_scheduling: false
        kv_cache_memory_bytes: 16777216
        max_num_seqs: 4
        max_num_batched_tokens: 8192
        max_model_len: 8192
        input_connectors: {from_stage_0: chunks}
        default_sampling_params: {temperature: 0.0, max_tokens: 8192}
  placement:
    accelerators:
      - platform: cpu
