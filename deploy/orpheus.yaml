# Text to speech with Orpheus, in two stages. Orpheus, a 3B Llama on vLLM, generates audio codes, and SNAC
# decodes them.
# The model is gated. Accept its terms on Hugging Face, and then store your token:
#   kubectl create secret generic hf --from-literal=token=...
# This file has been tested only with tiny random weights, on a CPU. See docs/tasks/serve-models.md.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: orpheus
spec:
  model: canopylabs/orpheus-3b-0.1-ft
  servedModelName: orpheus
  hubTokenSecret: {name: hf, key: token}

  topology:
    stages:
      - stage_id: 0
        model_stage: talker
        execution_type: llm_ar
        input_type: text
        custom_process_input_func: orpheus_prompt
        async_chunk_process_next_stage_input_func: orpheus_chunks
        custom_process_next_stage_input_func: orpheus_payload
      - stage_id: 1
        model_stage: code2wav
        execution_type: llm_generation
        engine: snac_code2wav
        model: hubertsiuzdak/snac_24khz
        input_type: codes
        input_sources: [0]
        final_output: true
        final_output_type: audio

  deploy:
    async_chunk: true
    stages:
      - stage_id: 0
        devices: "0"
        voices: [tara, leah, jess, leo, dan, mia, zac, zoe]  # the first is the default
        dtype: bfloat16
        max_model_len: 4096
        max_num_seqs: 32
        gpu_memory_utilization: 0.75
        default_sampling_params:
          temperature: 0.6
          top_p: 0.8
          repetition_penalty: 1.3
          max_tokens: 3000  # the limit for one sentence, which is 36 s of speech
      - stage_id: 1
        devices: "0"

  placement:
    accelerators:
      - {platform: cuda, minMemory: 20Gi}

  stages:
    - name: talker
      resources: {requests: {cpu: "2", memory: 16Gi}}
    - name: code2wav
      resources: {requests: {cpu: "1", memory: 3Gi}}

  gateway:
    # Many apps request these OpenAI model names by default.
    modelAliases: [tts-1, tts-1-hd, gpt-4o-mini-tts]
