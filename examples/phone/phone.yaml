# A pipeline with a custom processor and a custom engine from phone.py. It needs no custom image. To run it locally:
#
#   PYTHONPATH=examples/phone omnistage run -f examples/phone/phone.yaml
#
# To run it on a cluster:
#
#   kubectl create configmap phone --from-file=examples/phone/phone.py
#   kubectl apply -f examples/phone/phone.yaml
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: phone
spec:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  servedModelName: phone

  topology:
    stages:
      - stage_id: 0
        model_stage: thinker
        execution_type: llm_ar
        final_output: true
        final_output_type: text
        async_chunk_process_next_stage_input_func: phone.by_sentence
        custom_process_next_stage_input_func: phone.at_once
      - stage_id: 1
        model_stage: acoustic
        execution_type: llm_generation
        engine: piper_acoustic
        model: rhasspy/piper-voices
        model_subdir: en/en_US/ljspeech/medium
        input_type: text
        input_sources: [0]
      - stage_id: 2
        model_stage: code2wav
        execution_type: llm_generation
        engine: piper_code2wav
        model: rhasspy/piper-voices
        model_subdir: en/en_US/ljspeech/medium
        input_type: codes
        input_sources: [1]
      - stage_id: 3
        model_stage: line
        execution_type: llm_generation
        engine: phone.Line
        input_type: audio
        input_sources: [2]
        final_output: true
        final_output_type: audio

  deploy:
    dtype: float32
    distributed_executor_backend: uni
    stages:
      - stage_id: 0
        enforce_eager: true
        max_model_len: 1024
        gpu_memory_utilization: 0.2
        kv_cache_memory_bytes: 268435456
      - {stage_id: 1, devices: cpu}
      - {stage_id: 2, devices: cpu}
      - {stage_id: 3, devices: cpu, low_hertz: 300, high_hertz: 3400}

  placement:
    accelerators: [{platform: cuda}, {platform: cpu}]

  podTemplate:
    spec:
      containers:
        - name: stage
          env: [{name: PYTHONPATH, value: /plugins}]
          volumeMounts: [{name: plugins, mountPath: /plugins}]
      volumes:
        - {name: plugins, configMap: {name: phone}}
