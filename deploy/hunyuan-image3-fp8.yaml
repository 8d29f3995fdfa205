# HunyuanImage-3's DiT on two GPUs, quantized to FP8 as it loads.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: hunyuan-image3-fp8
spec:
  model: tencent/HunyuanImage-3.0-Instruct
  pipeline: hunyuan_image3_dit_only
  stageOverrides:
    "0": {devices: "0,1", tensor_parallel_size: 2, quantization: fp8}
  placement:
    accelerators:
      # 40 GB of weights on each, before activations. Upstream sized this layout for the H200.
      - {platform: cuda, minMemory: 80GB}
  # The checkpoint is about 160 GB. Without a claim, every pod downloads it for itself:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
