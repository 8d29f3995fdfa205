"""A Piper voice as two models: an acoustic model that gives latent frames, and a vocoder that sounds them.

A voice is published as one ONNX graph. Each stage cuts out its own half, at the vocoder's first layer.
"""

import json
from typing import Any, Literal, NamedTuple

import onnx
import onnx.utils
import onnxruntime

from omnistage_api import Json
from omnistage_runtime.engines import weights
from omnistage_runtime.engines.base import Context
from omnistage_runtime.errors import ModelUnavailableError, StartError

_VOCODER_ENTRY = "dec.conv_pre.weight"


class Half(NamedTuple):
    name: str
    config: Json
    model: onnx.ModelProto

    def session(self, threads: int) -> Any:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = self.model.SerializeToString()
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(context: Context, half: Literal["acoustic", "vocoder"]) -> Half:
    folder = weights.fetch(context, ("*.onnx", "*.onnx.json"))
    voices = [path for path in folder.glob("*.onnx") if path.with_suffix(".onnx.json").exists()]
    if len(voices) != 1:
        raise ModelUnavailableError(
            f"The model {context.stage.model} has {len(voices)} Piper voices in "
            f"{context.stage.model_subdir or 'its root'}; set model_subdir to a folder with one."
        )
    (file,) = voices
    context.report(f"loading {file.stem}")
    config = json.loads(file.with_suffix(".onnx.json").read_bytes())
    if config["num_speakers"] > 1:
        raise StartError(f"The voice {file.stem} has several speakers; choose one that has one.")
    return Half(file.stem, config, _cut(onnx.load(file), half))


def _cut(model: onnx.ModelProto, half: str) -> onnx.ModelProto:
    graph = model.graph
    entry = next((node for node in graph.node if _VOCODER_ENTRY in node.input), None)
    if entry is None:
        raise StartError(f"The model is not a Piper voice: it has no {_VOCODER_ENTRY}.")
    latents = entry.input[0]
    channels = next(weight.dims[1] for weight in graph.initializer if weight.name == _VOCODER_ENTRY)
    shape = ["batch", channels, "frames"]
    graph.value_info.append(onnx.helper.make_tensor_value_info(latents, onnx.TensorProto.FLOAT, shape))
    if half == "acoustic":
        return onnx.utils.Extractor(model).extract_model([value.name for value in graph.input], [latents])
    return onnx.utils.Extractor(model).extract_model([latents], [graph.output[0].name])
