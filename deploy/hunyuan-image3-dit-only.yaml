# Text to image with only HunyuanImage-3's diffusion transformer (DiT). This takes half the devices of
# hunyuan-image3-t2i.yaml, but does not rewrite the prompt.
#
# It runs in one pod, with 4 GPUs, 4 Ascend chips, or 8 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-dit-only
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_dit_only
  # The checkpoint is about 160 GB. Without a model cache, every pod downloads its own copy:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
