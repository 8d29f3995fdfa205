# Qwen3-TTS with the talker and Code2Wav in pods of their own, one device each. Chunks cross the network.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: qwen3-tts-split
spec:
  model: Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice
  pipeline: qwen3_tts
  placement:
    layout: PerStage
  # Upstream's 0.3 is for a shared device. The talker keeps its KV cache in the rest of this one.
  stageOverrides:
    "0": {gpu_memory_utilization: 0.8}
  # Each cell is a talker and a Code2Wav. With two, one serves while the other is replaced.
  replicas: 1
  gateway:
    # The names of OpenAI's models that apps send unless they are told otherwise.
    modelAliases: [tts-1, tts-1-hd, gpt-4o-mini-tts]
  # To accept uploaded voices, name a ReadWriteMany claim:
  # voices: {claimName: voices}
