# HunyuanImage-3, text to text (/v1/chat/completions), with the AR stage alone.
#
# One pod, with 4 GPUs of 80 GB, 8 Ascend chips, or 8 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-t2t
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_t2t
  # The checkpoint is about 160 GB. Without a claim, every pod downloads it for itself:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
