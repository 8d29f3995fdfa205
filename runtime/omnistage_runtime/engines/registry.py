"""Finds the class behind a stage's `engine`."""

import pkgutil

from omnistage_api import wiring
from omnistage_runtime.engines.base import Engine
from omnistage_runtime.errors import StartError

_BUILTIN = {
    ("vllm", "messages"): "vllm.chat:ChatEngine",
    ("vllm", "audio"): "vllm.transcription:TranscriptionEngine",
    ("vllm", "text"): "vllm.tokens:TokensEngine",
    ("vllm", "prompt"): "vllm.rewriter:RewriterEngine",
    ("diffusers", "prompt"): "diffusion.engine:DiffusionEngine",
    ("diffusers", "latents"): "diffusion.engine:DiffusionEngine",
    ("snac_code2wav", "codes"): "snac.engine:SnacCode2WavEngine",
    ("piper_acoustic", "text"): "piper.acoustic:AcousticEngine",
    ("piper_code2wav", "codes"): "piper.vocoder:PiperCode2WavEngine",
}


def find(stage: wiring.GraphStage) -> type[Engine]:
    name = stage.engine_name
    builtin = _BUILTIN.get((name, stage.input_type))
    try:
        found = pkgutil.resolve_name(f"{__package__}.{builtin}" if builtin else name)
    except (ImportError, AttributeError, ValueError) as error:
        extra = name.partition("_")[0]
        remedy = (
            f"install omnistage[{extra}]"
            if builtin
            else "check its name, and that it is installed or on PYTHONPATH"
        )
        raise StartError(f"Cannot import the engine {name}: {error}; {remedy}.") from error
    if not (isinstance(found, type) and issubclass(found, Engine)):
        raise StartError(f"The engine {name} is not a subclass of omnistage_runtime.engines.Engine.")
    return found
