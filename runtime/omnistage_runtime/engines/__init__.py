"""Engines, which run a stage's model. A built-in engine is imported only by a stage that uses it.

Modules, from the top layer down:

- `registry`: finds the class for a stage's `engine`.
- `vllm`: language models (chat, Orpheus) and speech to text (Whisper) on vLLM, and disaggregated prefill.
- `diffusion`: image and video generation on diffusers (FLUX.2, Z-Image, MiniMax-H3 and others).
- `piper`: text to speech (TTS) with a Piper voice, as an acoustic model and a vocoder.
- `snac`: the vocoder for the SNAC audio codec, whose codes Orpheus generates.
- `code2wav`: the base of every vocoder: streaming, batched decoding of a codec's frames into audio.
- `weights`: finds a stage's model files, or downloads them from Hugging Face.
- `torch_devices`: the PyTorch device of a stage.
- `arguments`: validates engine arguments.
- `base`: the `Engine` interface and its `Context`.
- `meters`: an engine's utilization and queue time.
"""

from omnistage_runtime.engines.base import Context, Engine

__all__ = ["Context", "Engine"]
