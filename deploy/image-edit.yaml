# Image editing from text and up to four images, and text to image, with FLUX.2 [klein] 4B (Apache-2.0). The
# encoder processes the text and the images on a cheap device. The denoiser and the decoder share a stage.
# This file has been tested only with tiny random weights, on a CPU. See docs/tasks/serve-diffusion.md.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: image-edit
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
        model_stage: painter
        execution_type: diffusion
        parts: [denoiser, decoder]
        input_type: latents
        input_sources: [0]
        final_output: true
        final_output_type: image

  deploy:
    stages:
      - stage_id: 0
        default_sampling_params: {num_inference_steps: 4}  # the model is distilled to four steps
      - stage_id: 1
        max_num_seqs: 2

  stages:
    - name: encoder
      weightsSize: 8.2GB
      accelerators:
        - {platform: cuda, products: [L4, A10G]}
        - {platform: cuda}
      resources: {requests: {cpu: "2", memory: 12Gi}}
    - name: painter
      weightsSize: 7.9GB
      accelerators:
        - {platform: cuda, products: [H200, H100, L40S]}
        - {platform: cuda, minMemory: 20Gi}
      resources: {requests: {cpu: "2", memory: 12Gi}}
