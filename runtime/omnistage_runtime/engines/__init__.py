"""Engines, which run a stage's model. A built-in engine is imported only by a stage that uses it.

Modules, from the top layer down:

- `registry`: finds the class for a stage's `engine`.
- `vllm`: language and speech-to-text models on vLLM, and KV cache transfer.
- `diffusion`: image and video models on diffusers.
- `piper`: the acoustic model and the vocoder of a Piper voice.
- `snac`: the SNAC audio codec.
- `code2wav`: streaming decoding of any codec's frames into audio.
- `weights`: finds or downloads a stage's model files.
- `torch_devices`: the PyTorch device of a stage.
- `arguments`: validates engine arguments.
- `base`: the `Engine` interface and its `Context`.
- `meters`: an engine's utilization and queue time.
"""

from omnistage_runtime.engines.base import Context, Engine

__all__ = ["Context", "Engine"]
