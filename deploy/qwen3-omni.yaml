# Chat with Qwen3-Omni, which takes text, images, audio and video, and responds with text and speech. Each stage
# starts as soon as it receives its first chunk.
#
# The thinker has its own pod, with 1 GPU of 80 GB, 2 Ascend chips or 4 Intel GPUs. The talker and Code2Wav
# share one device in a second pod. To give each of them its own pod and device, add
# `placement: {layout: PerStage}`.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: qwen3-omni
spec:
  model: Qwen/Qwen3-Omni-30B-A3B-Instruct
  pipeline: qwen3_omni_moe
  # Without a model cache, every pod downloads the weights again when it is replaced:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 3600
