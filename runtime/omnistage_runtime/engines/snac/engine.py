"""The engine `snac_code2wav`, which turns a language model's SNAC codes into audio."""

import json
from pathlib import Path
from typing import Any

import snac
import torch
from pydantic import Field

from omnistage_runtime.engines import arguments, code2wav, torch_devices, weights
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.snac.codec import SnacCodec
from omnistage_runtime.errors import ModelUnavailableError, StartError

_FILES = ("config.json", "pytorch_model.bin")


class _Arguments(code2wav.Arguments):
    num_threads: int = Field(1, ge=1)
    noise_seed: int | None = Field(None, ge=0, lt=2**63)
    enforce_eager: bool = False


class SnacCode2WavEngine(code2wav.Code2Wav):
    """The Code2Wav engine for SNAC checkpoints."""

    def __init__(self, context: Context) -> None:
        settings = arguments.parse(_Arguments, context.settings.engine_args)
        device = torch_devices.for_platform(context.settings.platform)
        folder = weights.fetch(context, _FILES)
        if device.type != "cpu":
            # TF32 keeps ten bits, so the audio would depend on the algorithm that cuDNN picks for each shape.
            torch.backends.cudnn.allow_tf32 = False
        context.report(f"loading {context.stage.model}")
        torch.set_num_threads(settings.num_threads)
        model = _load(folder, context.stage.model)
        self.model_config = json.loads((folder / "config.json").read_bytes())
        codec = SnacCodec(model, device, settings.noise_seed, graphs=not settings.enforce_eager)
        super().__init__(context, codec, settings)


def _load(folder: Path, name: str) -> Any:
    if missing := [file for file in _FILES if not (folder / file).is_file()]:
        raise ModelUnavailableError(f"The model {name} has no {missing[0]}, so it is not a SNAC checkpoint.")
    try:
        model = snac.SNAC(**json.loads((folder / "config.json").read_bytes()))
        model.load_state_dict(torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True))
    except Exception as error:
        raise StartError(f"The model {name} is not a SNAC checkpoint: {str(error)[:300]}") from None
    return model.eval()
