# Video with audio (/v1/videos) from MiniMax-H3, on six GPUs. The encoder's pod has two, and the pod of the
# diffusion transformer (DiT) has four. A request without an image must send `aspect_ratio`.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: minimax-h3
spec:
  model: MiniMaxAI/MiniMax-H3
  pipeline: minimax_h3_disaggregated
  # The model is gated. Store your token with: kubectl create secret generic hf --from-literal=token=...
  hubTokenSecret: {name: hf, key: token}
  placement:
    accelerators:
      # Every DiT device holds the whole transformer and the video decoder.
      - {platform: cuda, minMemory: 80GB}
  # To use reference images, videos and audio, load the other partition of the checkpoint in both stages.
  # A request whose only reference is an image must then send extra_params={"task": "ref2va"}.
  # stageOverrides: {"0": {task_type: ref2va}, "1": {task_type: ref2va}}
  startupTimeoutSeconds: 3600
