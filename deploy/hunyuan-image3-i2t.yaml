# Questions about an image (/v1/chat/completions), with only HunyuanImage-3's autoregressive (AR) stage.
#
# It runs in one pod, with 4 GPUs of 80 GB, 8 Ascend chips, or 8 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-i2t
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_i2t
  # The checkpoint is about 160 GB. Without a model cache, every pod downloads its own copy:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
