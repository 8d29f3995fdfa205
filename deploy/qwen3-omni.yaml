# Qwen3-Omni: text, images, audio and video in; text and speech out. Each stage starts on its feeder's first chunk.
#
# The thinker has one pod: 1 GPU of 80 GB, 2 Ascend chips or 4 Intel GPUs. The talker and Code2Wav share a device
# in a second pod. For a pod and a device each, add `placement: {layout: PerStage}`.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: qwen3-omni
spec:
  model: Qwen/Qwen3-Omni-30B-A3B-Instruct
  pipeline: qwen3_omni_moe
  # Without a claim, every pod downloads the weights again when it is replaced:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 3600
