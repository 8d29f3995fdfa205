# Text to speech with Qwen3-TTS, with the talker and Code2Wav in separate pods. Each pod has one device, and
# chunks go over the network.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: qwen3-tts-split
spec:
  model: Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice
  pipeline: qwen3_tts
  placement:
    layout: PerStage
  # vLLM-Omni's default of 0.3 is for a shared device. Here the talker has more memory for its KV cache.
  stageOverrides:
    "0": {gpu_memory_utilization: 0.8}
  # Each cell has a talker and a Code2Wav. With two cells, one serves while the other is being replaced.
  replicas: 1
  gateway:
    # Many apps request these OpenAI model names by default.
    modelAliases: [tts-1, tts-1-hd, gpt-4o-mini-tts]
  # To accept uploaded voices, name a ReadWriteMany claim:
  # voices: {claimName: voices}
