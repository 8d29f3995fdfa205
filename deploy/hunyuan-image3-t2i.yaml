# Text to image with both stages of HunyuanImage-3. The autoregressive (AR) stage plans the image, and transfers
# its KV cache to the diffusion transformer (DiT). Send `bot_task: think` to /v1/images/generations. Without it,
# vLLM-Omni skips the prompt template.
#
# It runs in two pods. Each takes 2 GPUs with more than 80 GB (H200), 4 Ascend chips, or 4 Intel GPUs at FP8.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-t2i
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_t2i
  # The KV cache is sent over TCP. To use vLLM-Omni's Mooncake connector over RDMA, name the RDMA resource:
  # rdmaResource: rdma/hca_shared_devices_a
  # The checkpoint is about 160 GB. Without a model cache, every pod downloads its own copy:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
