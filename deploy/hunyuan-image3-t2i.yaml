# HunyuanImage-3, text to image. The AR stage plans the picture, and hands its KV cache to the DiT.
# Send `bot_task: think` with /v1/images/generations: without it, upstream skips the prompt template.
#
# Two pods, each with 2 GPUs that hold more than 80 GB (H200), 4 Ascend chips, or 4 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-t2i
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_t2i
  # The KV cache crosses over TCP. To use upstream's Mooncake connector over RDMA, name its resource:
  # rdmaResource: rdma/hca_shared_devices_a
  # The checkpoint is about 160 GB. Without a claim, every pod downloads it for itself:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
