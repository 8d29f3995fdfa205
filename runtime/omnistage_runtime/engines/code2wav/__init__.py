"""One windowed, batched decoder for every codec. A codec supplies the forward pass, and nothing else."""

from omnistage_runtime.engines.code2wav.codec import Codec, Excerpt, Layout, Shape
from omnistage_runtime.engines.code2wav.engine import Arguments, Code2Wav

__all__ = ["Arguments", "Code2Wav", "Codec", "Excerpt", "Layout", "Shape"]
