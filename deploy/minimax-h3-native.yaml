# MiniMax-H3 with references (/v1/videos): text, images, video and audio in, and video with sound out.
# It runs on diffusers, on two large GPUs. minimax-h3.yaml spreads each request over six smaller ones.
# The model is gated: accept its terms on the hub, then
#   kubectl create secret generic hf --from-literal=token=...
# This file has run only on tiny random weights, on a CPU: see docs/tasks/serve-diffusion.md.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: minimax-h3-native
spec:
  model: MiniMaxAI/MiniMax-H3
  servedModelName: minimax-h3
  hubTokenSecret: {name: hf, key: token}

  topology:
    stages:
      - stage_id: 0
        model_stage: encoder
        execution_type: diffusion
        parts: [encoder]
        input_type: prompt
      - stage_id: 1
        model_stage: dit
        execution_type: diffusion
        parts: [denoiser, decoder]
        input_type: latents
        input_sources: [0]
        final_output: true
        final_output_type: video

  # Text alone and keyframes use another transformer of 66 GB. For those, write [t2va, fl2va] in both stages,
  # and remove the default task.
  deploy:
    stages:
      - stage_id: 0
        devices: "0"
        workflows: [ref2va]
        max_pixels: 1100000  # the model's own sizes, such as 1344x768
        default_sampling_params: {task: ref2va}  # so a lone input_reference is no first frame
      - stage_id: 1
        devices: "1"
        workflows: [ref2va]

  placement:
    accelerators:
      # The weights alone take nine tenths of an 80 GB device.
      - {platform: cuda, minMemory: 128Gi}

  # Weights pass through the host's memory as they load.
  stages:
    - name: encoder
      weightsSize: 75G
      resources: {requests: {cpu: "4", memory: 96Gi}}
    - name: dit
      weightsSize: 77G
      resources: {requests: {cpu: "4", memory: 96Gi}}

  startupTimeoutSeconds: 3600
