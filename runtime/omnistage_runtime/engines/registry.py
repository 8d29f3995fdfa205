"""The table of built-in engines, and the import of the class that a stage's `engine` names."""

import pkgutil

from omnistage_api import wiring
from omnistage_runtime.engines.base import Engine
from omnistage_runtime.errors import StartError

# By the engine's name and the stage's input type.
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
    """Import and return the stage's engine class: a built-in one, or one named by its dotted path."""
    name = stage.engine_name
    builtin = _BUILTIN.get((name, stage.input_type))
    try:
        engine_class = pkgutil.resolve_name(f"{__package__}.{builtin}" if builtin else name)
    except (ImportError, AttributeError, ValueError) as error:
        if builtin:
            extra = name.partition("_")[0]
            remedy = f"install omnistage[{extra}]"
        else:
            remedy = "check its name, and that it is installed or on PYTHONPATH"
        raise StartError(f"Cannot import the engine {name}: {error}; {remedy}.") from error
    if not (isinstance(engine_class, type) and issubclass(engine_class, Engine)):
        raise StartError(f"The engine {name} is not a subclass of omnistage_runtime.engines.Engine.")
    return engine_class
