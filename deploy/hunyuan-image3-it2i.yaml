# Image editing by instruction (/v1/images/edits) with HunyuanImage-3. The autoregressive (AR) stage reads the
# image and the instruction, and transfers its KV cache to the diffusion transformer (DiT).
#
# It runs in two pods. Each takes 2 GPUs with more than 80 GB (H200), 4 Ascend chips, or 4 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-it2i
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_it2i
  # The KV cache is sent over TCP. To use vLLM-Omni's Mooncake connector over RDMA, name the RDMA resource:
  # rdmaResource: rdma/hca_shared_devices_a
  # The checkpoint is about 160 GB. Without a model cache, every pod downloads its own copy:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
