# MiniMax-H3, video with sound (/v1/videos), on six GPUs: the encoder in a pod of 2, and the DiT in a pod of 4.
# A request with no image must send `aspect_ratio`.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: minimax-h3
spec:
  model: MiniMaxAI/MiniMax-H3
  pipeline: minimax_h3_disaggregated
  # The model is gated: kubectl create secret generic hf --from-literal=token=...
  hubTokenSecret: {name: hf, key: token}
  placement:
    accelerators:
      # Every DiT device holds the whole transformer and the video decoder.
      - {platform: cuda, minMemory: 80GB}
  # For reference images, videos and audio, load the other partition of the checkpoint in both stages.
  # A request whose only reference is an image must then send extra_params={"task": "ref2va"}.
  # stageOverrides: {"0": {task_type: ref2va}, "1": {task_type: ref2va}}
  startupTimeoutSeconds: 3600
