# Text to image with prompt rewriting, on FLUX.2 [klein] 4B. A language model first expands the prompt into a
# full description, which clients get back as revised_prompt. Both models are licensed under Apache-2.0.
# This file has been tested only on a CPU, with SmolLM2 and tiny random weights instead of these models. See
# docs/tasks/serve-diffusion.md.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: image-rewrite
spec:
  model: black-forest-labs/FLUX.2-klein-4B
  servedModelName: image

  topology:
    stages:
      - stage_id: 0
        model_stage: rewriter
        execution_type: llm_ar
        model: Qwen/Qwen3-4B-Instruct-2507
        input_type: prompt
        custom_process_input_func: rewrite_prompt
      - stage_id: 1
        model_stage: painter
        execution_type: diffusion
        input_type: prompt
        input_sources: [0]
        final_output: true
        final_output_type: image

  deploy:
    stages:
      - stage_id: 0
        max_model_len: 2048
        max_num_seqs: 16
        default_sampling_params: {max_tokens: 256}  # the image model reads at most 512 tokens
      - stage_id: 1
        workflows: [text2image]
        default_sampling_params: {num_inference_steps: 4}  # the model is distilled to four steps

  stages:
    - name: rewriter
      weightsSize: 8GB
      accelerators:
        - {platform: cuda, products: [L4, A10G]}
        - {platform: cuda}
      resources: {requests: {cpu: "2", memory: 12Gi}}
    - name: painter
      weightsSize: 16GB
      accelerators:
        - {platform: cuda, minMemory: 40Gi}
      resources: {requests: {cpu: "2", memory: 20Gi}}
