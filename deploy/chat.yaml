# The smallest pipeline: one language model on vLLM.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: chat
spec:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  servedModelName: chat
  topology:
    stages:
      - stage_id: 0
        model_stage: thinker
        execution_type: llm_ar
        final_output: true
        final_output_type: text
  deploy:
    stages:
      - stage_id: 0
        max_model_len: 1024
        max_num_seqs: 8
    platforms:
      cpu:
        stages:
          - stage_id: 0
            dtype: float32
            enforce_eager: true
            distributed_executor_backend: uni
            gpu_memory_utilization: 0.2
            kv_cache_memory_bytes: 268435456
  placement:
    accelerators:
      - platform: cuda
      - platform: cpu
  stages:
    - name: thinker
      weightsSize: 269M
      resources: {requests: {cpu: 250m, memory: 3Gi}}
