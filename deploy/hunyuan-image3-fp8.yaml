# Text to image with HunyuanImage-3's diffusion transformer (DiT) on two GPUs. The weights are quantized to FP8
# as they load.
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
      # Each GPU holds 40 GB of weights, plus activations. vLLM-Omni sized this layout for the H200.
      - {platform: cuda, minMemory: 80GB}
  # The checkpoint is about 160 GB. Without a model cache, every pod downloads its own copy:
  # modelCache: {claimName: models}
  startupTimeoutSeconds: 5400
