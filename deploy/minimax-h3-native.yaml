# Video with audio (/v1/videos) from MiniMax-H3, on diffusers and two large GPUs. It takes a prompt and
# reference images, videos and audio. To spread each request over six smaller GPUs, use minimax-h3.yaml.
# The model is gated. Accept its terms on Hugging Face, and then store your token:
#   kubectl create secret generic hf --from-literal=token=...
# This file has been tested only with tiny random weights, on a CPU. See docs/tasks/serve-diffusion.md.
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

  # Text-only requests and keyframes use another transformer, of 66 GB. To serve those instead, set workflows
  # to [t2va, fl2va] in both stages, and remove the default task.
  deploy:
    stages:
      - stage_id: 0
        devices: "0"
        workflows: [ref2va]
        max_pixels: 1100000  # enough for the model's own sizes, such as 1344x768
        default_sampling_params: {task: ref2va}  # one input_reference is then not a first frame
      - stage_id: 1
        devices: "1"
        workflows: [ref2va]

  placement:
    accelerators:
      # The weights alone would take 90% of an 80 GB device.
      - {platform: cuda, minMemory: 128Gi}

  # The weights pass through host memory as they load.
  stages:
    - name: encoder
      weightsSize: 75G
      resources: {requests: {cpu: "4", memory: 96Gi}}
    - name: dit
      weightsSize: 77G
      resources: {requests: {cpu: "4", memory: 96Gi}}

  startupTimeoutSeconds: 3600
