# A voice assistant that answers a spoken question with speech, small enough for a laptop CPU. For better
# answers, see voice-gpu.yaml.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: voice
spec:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  servedModelName: voice

  topology:
    stages:
      - stage_id: 0
        model_stage: transcriber
        execution_type: llm_ar
        model: openai/whisper-tiny
        input_type: audio
        final_output: true
        final_output_type: text
      - stage_id: 1
        model_stage: thinker
        execution_type: llm_ar
        input_type: messages
        input_sources: [0]
        final_output: true
        final_output_type: text
      - stage_id: 2
        model_stage: acoustic
        execution_type: llm_generation
        engine: piper_acoustic
        model: rhasspy/piper-voices
        model_subdir: en/en_US/ljspeech/medium
        input_type: text
        input_sources: [1]
      - stage_id: 3
        model_stage: code2wav
        execution_type: llm_generation
        engine: piper_code2wav
        model: rhasspy/piper-voices
        model_subdir: en/en_US/ljspeech/medium
        input_type: codes
        input_sources: [2]
        final_output: true
        final_output_type: audio

  deploy:
    dtype: float32  # the only type that every CPU supports
    distributed_executor_backend: uni
    stages:
      - stage_id: 0
        enforce_eager: true
        max_num_seqs: 8
        max_num_batched_tokens: 2048
        gpu_memory_utilization: 0.2
        kv_cache_memory_bytes: 268435456
      - stage_id: 1
        enforce_eager: true
        max_num_seqs: 8
        max_model_len: 1024
        gpu_memory_utilization: 0.2
        kv_cache_memory_bytes: 268435456
        default_sampling_params: {temperature: 0, max_tokens: 128}
      - {stage_id: 2, devices: cpu}
      - {stage_id: 3, devices: cpu}

  placement:
    accelerators:
      - platform: cuda
      - platform: npu
      - platform: xpu
      - platform: cpu

  stages:
    - name: transcriber
      weightsSize: 151M
      resources: {requests: {cpu: 250m, memory: 3Gi}}
    - name: thinker
      weightsSize: 538M
      resources: {requests: {cpu: 250m, memory: 3Gi}}
    - name: acoustic
      resources: {requests: {cpu: 100m, memory: 1Gi}}
    - name: code2wav
      resources: {requests: {cpu: 250m, memory: 1Gi}}

  gateway:
    # Many apps request these OpenAI model names by default.
    modelAliases:
      [tts-1, tts-1-hd, gpt-4o-mini-tts, whisper-1, gpt-transcribe, gpt-4o-transcribe, gpt-4o-mini-transcribe]
