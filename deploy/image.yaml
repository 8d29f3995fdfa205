# Text to image with FLUX.2 [klein] 4B (Apache-2.0). The model is split into three stages, so that only the
# denoiser needs a fast device. Each pod downloads and loads only its own weights.
# This file has been tested only with tiny random weights, on a CPU. See docs/tasks/serve-diffusion.md.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: image
spec:
  model: black-forest-labs/FLUX.2-klein-4B
  servedModelName: image

  topology:
    stages:
      - stage_id: 0
        model_stage: encoder
        execution_type: diffusion
        parts: [encoder]
        input_type: prompt
      - stage_id: 1
        model_stage: denoiser
        execution_type: diffusion
        parts: [denoiser]
        input_type: latents
        input_sources: [0]
      - stage_id: 2
        model_stage: decoder
        execution_type: diffusion
        parts: [decoder]
        input_type: latents
        input_sources: [1]
        final_output: true
        final_output_type: image

  deploy:
    stages:
      - stage_id: 0
        workflows: [text2image]  # edits are disabled, so the encoder needs no VAE
        default_sampling_params: {num_inference_steps: 4}  # the model is distilled to four steps
      - stage_id: 1
        max_num_seqs: 4

  stages:
    - name: encoder
      weightsSize: 8GB
      accelerators: &cheap
        - {platform: cuda, products: [L4, A10G]}
        - {platform: cuda}
      resources: {requests: {cpu: "1", memory: 12Gi}}
    - name: denoiser
      weightsSize: 7.7GB
      accelerators:
        - {platform: cuda, products: [H200, H100, L40S]}
        - {platform: cuda, minMemory: 20Gi}
      resources: {requests: {cpu: "2", memory: 12Gi}}
    - name: decoder
      weightsSize: 168MB
      accelerators: *cheap
      resources: {requests: {cpu: "1", memory: 4Gi}}
