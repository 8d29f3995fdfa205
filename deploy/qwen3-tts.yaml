# Text to speech with Qwen3-TTS, on one device. The talker and Code2Wav share a pod, and pass chunks through
# shared memory.
apiVersion: omnistage.io/v1alpha1
kind: OmniPipeline
metadata:
  name: qwen3-tts
spec:
  model: Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice
  pipeline: qwen3_tts
  gateway:
    # Many apps request these OpenAI model names by default.
    modelAliases: [tts-1, tts-1-hd, gpt-4o-mini-tts]
