# HunyuanImage-3, text to image with the DiT alone: half the devices of t2i, and no rewriting of the prompt.
#
# One pod, with 4 GPUs, 4 Ascend chips, or 8 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-dit-only
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_dit_only
  # The checkpoint is about 160 GB. Without a claim, every pod downloads it for itself:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
