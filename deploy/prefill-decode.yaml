# Disaggregated prefill, in which a prefill stage processes each prompt and transfers its KV cache to a decode
# stage, which generates the response. Long prompts then do not delay other responses, and each stage scales
# separately. See docs/tasks/disaggregate-prefill.md.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: prefill-decode
spec:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  servedModelName: chat
  topology:
    stages:
      - stage_id: 0
        model_stage: prefill
        execution_type: llm_ar
      - stage_id: 1
        model_stage: decode
        execution_type: llm_ar
        input_sources: [0]
        final_output: true
        final_output_type: text
  deploy:
    stages:
      - stage_id: 0
        max_model_len: 1024
        max_num_seqs: 8
        omni_kv_config:
          need_send_cache: true
          kv_transfer_criteria: {type: prefill_finished}
          max_waiting_bytes: 268435456
      - stage_id: 1
        max_model_len: 1024
        max_num_seqs: 8
        omni_kv_config:
          need_recv_cache: true
          max_waiting_bytes: 268435456
    platforms:
      cpu:
        stages:
          - stage_id: 0
            dtype: float32
            enforce_eager: true
            distributed_executor_backend: uni
            gpu_memory_utilization: 0.2
            kv_cache_memory_bytes: 268435456
          - stage_id: 1
            dtype: float32
            enforce_eager: true
            distributed_executor_backend: uni
            gpu_memory_utilization: 0.2
            kv_cache_memory_bytes: 268435456
  placement:
    accelerators:
      - platform: cpu  # or cuda. Name only one platform, because each has its own KV cache layout.
  stages:
    - name: prefill
      weightsSize: 269M
      resources: {requests: {cpu: 250m, memory: 3Gi}}
    - name: decode
      weightsSize: 269M
      resources: {requests: {cpu: 250m, memory: 3Gi}}
