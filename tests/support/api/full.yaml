# With full_omni.yaml, sets every field of the spec. test_crd.py fails when a new field is in neither.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: full
spec:
  model: example/thinker
  modelRevision: v2
  servedModelName: omni
  runtime: native
  topology:
    stages:
      - stage_id: 0
        model_stage: transcriber
        execution_type: llm_ar
        engine: vllm
        model: example/listener
        model_revision: v1
        model_subdir: small
        input_type: audio
        final_output: true
        final_output_type: text
        sampling_constraints: {temperature: 0}
      - stage_id: 1
        model_stage: thinker
        execution_type: llm_ar
        input_sources: [0]
        custom_process_input_func: example.prompt
        final_output: true
        final_output_type: text
      - stage_id: 2
        model_stage: acoustic
        execution_type: llm_generation
        engine: piper_acoustic
        model: example/voice
        input_type: text
        input_sources: [1]
        async_chunk_process_next_stage_input_func: example.chunks
        custom_process_next_stage_input_func: example.payload
      - stage_id: 3
        model_stage: code2wav
        execution_type: llm_generation
        engine: piper_code2wav
        model: example/voice
        input_type: codes
        input_sources: [2]
        final_output: true
        final_output_type: audio
  deploy:
    async_chunk: false
    dtype: bfloat16
    quantization: fp8
    trust_remote_code: false
    distributed_executor_backend: mp
    enable_prefix_caching: true
    enable_chunked_prefill: true
    connectors:
      codes: {name: TcpConnector, extra: {codec_chunk_frames: 25}}
    stages:
      - stage_id: 0
        devices: "0"
        num_replicas: 1
        tensor_parallel_size: 1
        pipeline_parallel_size: 1
        data_parallel_size: 1
        gpu_memory_utilization: 0.25
        max_num_seqs: 8
        env: {MODE: fast}
        default_sampling_params: {max_tokens: 64}
        compilation_config: {cudagraph_capture_sizes: [1, 2]}
      - {stage_id: 1, devices: "0", gpu_memory_utilization: 0.5}
      - {stage_id: 2, devices: cpu, output_connectors: {to_stage_3: codes}}
      - {stage_id: 3, input_connectors: {from_stage_2: codes}}
    platforms:
      npu:
        stages:
          - stage_id: 0
            devices: "0"
            tensor_parallel_size: 1
            pipeline_parallel_size: 1
            data_parallel_size: 1
            gpu_memory_utilization: 0.3
            max_num_seqs: 4
            env: {QUEUE: "2"}
            default_sampling_params: {top_k: 5}
            enforce_eager: true
  placement:
    layout: ByDevice
    strategy: Spread
    whenFull: Provision
    provisionTimeoutSeconds: 300
    lostNodeSeconds: 30
    movable: false
    accelerators:
      - platform: cuda
        products: [H100]
        minMemory: 80GB
        deploy: {stages: [{stage_id: 1, max_model_len: 4096}]}
        image: example.test/runtime:cuda
        podTemplate: &template
          metadata:
            labels: {team: speech}
            annotations: {example.test/owner: ann}
          spec:
            nodeSelector: {pool: serving}
            tolerations: [{key: reserved, operator: Exists}]
            volumes: [{name: data, emptyDir: {}}]
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions: [{key: generation, operator: Gt, values: ["3"]}]
            containers:
              - name: stage
                env: [{name: DEBUG, value: "1"}]
                volumeMounts: [{name: data, mountPath: /data}]
                resources: {limits: {cpu: 1.5}}
  stages:
    - name: acoustic
      accelerators: [{platform: cpu, image: "example.test/runtime:cpu", podTemplate: *template}]
      resources: &resources
        requests: {cpu: 500m}
        limits: {memory: 1Gi}
      autoscaling: {minReplicas: 0, maxReplicas: 4, queueWaitSeconds: 0.25, scaleDownSeconds: 60, idleSeconds: 120}
      podTemplate: *template
  podTemplate: *template
  modelCache: {claimName: models, offline: true}
  hubTokenSecret: {name: hub, key: token}
  priorityClassName: serving
  startupTimeoutSeconds: 600
  suspend: false
  rollout: {whenNoRoom: Replace, deadlineSeconds: 900, nodeDrainTimeoutSeconds: 300}
  timeouts: {drainSeconds: 30, videoDrainSeconds: 90, stallSeconds: 60, queueSeconds: 10}
  tracing: {endpoint: "http://collector.monitoring:4318", sampleRatio: 0.5}
  gateway:
    apiKeySecret: {name: keys, key: keys}
    allowFrom: [{podSelector: {matchLabels: {team: speech}}}]
    maxRequests: 256
    wakeSeconds: 30
    modelAliases: [tts-1]
    playground: true
    corsOrigins: ["https://app.example.com"]
    mediaHosts: [media.example.com]
    replicas: 2
    resources: *resources
    podTemplate: *template
    service: {type: NodePort, annotations: {example.test/internal: "true"}}
