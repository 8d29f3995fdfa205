# Sets the fields that full.yaml cannot, being native, or need not.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: full-omni
spec:
  model: example/omni
  runtime: vllm-omni
  pipeline: qwen3_omni_moe
  deploy:
    base_config: qwen3_omni_moe.yaml
    pipeline: qwen3_omni_moe
    data_parallel_size: 1
    pipeline_parallel_size: 1
    model_runner: v2
    session_mode: duplex
    duplex_session: {max_sessions: 2}
    active_stream_window: 8
    custom_voice_dir: /voices
    edges: [{from: 0, to: 1}]
    stages:
      - {stage_id: 0, runtime: {devices: "0"}, engine_args: {max_model_len: 4096}}
      - {stage_id: 1, num_replicas: 1, engine_extras: {block_size: 16}}
      - {stage_id: 2, input_connectors: {from_stage_1: {name: NixlConnector}}}
    platforms:
      npu:
        model_runner: v1
        stages: [{stage_id: 1, enforce_eager: true}]
  replicas: 2
  rdmaResource: rdma/hca
  autoscaling: {minReplicas: 1, maxReplicas: 4, queueWaitSeconds: 2, scaleDownSeconds: 60, idleSeconds: 120}
  voices: {claimName: voices}
  stageOverrides:
    "1": {max_num_seqs: 64}
  placement:
    layout: ByDevice
    accelerators: [{platform: cuda}, {platform: npu}]
  stages:
    - name: thinker
      weightsSize: 32GB
      accelerators:
        - platform: cuda
          products: [H200]
          minMemory: 128Gi
          deploy: {stages: [{stage_id: 0, quantization: fp8}]}
