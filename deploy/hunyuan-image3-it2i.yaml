# HunyuanImage-3, editing an image by instruction (/v1/images/edits). The AR stage reads both, and hands its KV
# cache to the DiT.
#
# Two pods, each with 2 GPUs that hold more than 80 GB (H200), 4 Ascend chips, or 4 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-it2i
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_it2i
  # The KV cache crosses over TCP. To use upstream's Mooncake connector over RDMA, name its resource:
  # rdmaResource: rdma/hca_shared_devices_a
  # The checkpoint is about 160 GB. Without a claim, every pod downloads it for itself:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
