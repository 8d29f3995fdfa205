# Video with audio (/v1/videos) from MiniMax-H3, on eight Ascend chips of 64 GB. The encoder and the diffusion
# transformer (DiT) each have a pod with four chips. vLLM-Omni has no two-stage deploy file for Ascend, so the
# DiT's settings follow its single-stage recipe.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: minimax-h3-ascend
spec:
  model: MiniMaxAI/MiniMax-H3
  pipeline: minimax_h3_disaggregated
  # The model is gated. Store your token with: kubectl create secret generic hf --from-literal=token=...
  hubTokenSecret: {name: hf, key: token}
  deploy:
    base_config: minimax_h3_disaggregated.yaml
    stages:
      - stage_id: 0
        devices: "0,1,2,3"
        tensor_parallel_size: 4
      - stage_id: 1
        devices: "4,5,6,7"
        # The transformer does not fit together with its activations, so layers are offloaded to host memory.
        enable_distributed_layerwise_offload: true
        diffusion_attention_backend: FLASH_ATTN
        vae_use_tiling: true
  placement:
    accelerators:
      - {platform: npu}
  stages:
    - name: dit
      resources: {requests: {memory: 128Gi}}
  startupTimeoutSeconds: 3600
