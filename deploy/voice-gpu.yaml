# The voice pipeline for one NVIDIA GPU of 40 GB or more. It has been planned and rendered, but never served.
#
# - whisper-large-v3-turbo is multilingual, and its four-layer decoder keeps transcription latency low.
# - Qwen3-4B-Instruct-2507 has no thinking phase, so its first sentence can be spoken immediately.
# - cori is one of Piper's high-quality voices, and runs faster than real time on one CPU core.
#
# The two vLLM stages name the same device, so they share one pod and start one after the other. If you remove
# the two `devices` lines, each stage gets its own GPU and can be scaled separately.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: voice-gpu
spec:
  model: Qwen/Qwen3-4B-Instruct-2507
  servedModelName: voice

  topology:
    stages:
      - stage_id: 0
        model_stage: transcriber
        execution_type: llm_ar
        model: openai/whisper-large-v3-turbo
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
        model_subdir: en/en_GB/cori/high
        input_type: text
        input_sources: [1]
      - stage_id: 3
        model_stage: code2wav
        execution_type: llm_generation
        engine: piper_code2wav
        model: rhasspy/piper-voices
        model_subdir: en/en_GB/cori/high
        input_type: codes
        input_sources: [2]
        final_output: true
        final_output_type: audio

  deploy:
    stages:
      - stage_id: 0
        devices: "0"
        gpu_memory_utilization: 0.2
        max_num_seqs: 16
      - stage_id: 1
        devices: "0"
        gpu_memory_utilization: 0.65
        max_model_len: 8192
        max_num_seqs: 32
        default_sampling_params: {max_tokens: 512}
      - {stage_id: 2, devices: cpu, num_threads: 2}
      - {stage_id: 3, devices: cpu, num_threads: 4, num_replicas: 2}

  placement:
    accelerators:
      - {platform: cuda, minMemory: 40GB}

  stages:
    - name: transcriber
      resources: {requests: {cpu: 2, memory: 8Gi}}
    - name: thinker
      resources: {requests: {cpu: 2, memory: 16Gi}}
    - name: acoustic
      resources: {requests: {cpu: 2, memory: 1Gi}}
    - name: code2wav
      resources: {requests: {cpu: 4, memory: 1Gi}}

  gateway:
    replicas: 2
    # Many apps request these OpenAI model names by default.
    modelAliases:
      [tts-1, tts-1-hd, gpt-4o-mini-tts, whisper-1, gpt-transcribe, gpt-4o-transcribe, gpt-4o-mini-transcribe]
