"""A Piper voice as two models: an acoustic model that gives latent frames, and a vocoder that sounds them.

A voice is published as one ONNX graph. Each stage cuts out its own half, at the vocoder's first layer.
"""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import onnx
import onnx.utils
import onnxruntime

from omnistage_api import Json
from omnistage_runtime.engines import weights
from omnistage_runtime.engines.base import Context
from omnistage_runtime.errors import ModelUnavailableError, StartError

NOISE = "noise"
"""An input of the acoustic half: normal samples, which it repeats for as many as it needs."""

_VOCODER_ENTRY = "dec.conv_pre.weight"


class VoicePart(NamedTuple):
    name: str
    config: Json
    model: onnx.ModelProto

    def session(self, threads: int) -> Any:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = self.model.SerializeToString()
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(context: Context, half: Literal["acoustic", "vocoder"]) -> VoicePart:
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
    return VoicePart(file.stem, config, _cut(onnx.load(file), half))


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
        _take_noise(graph)
        return onnx.utils.Extractor(model).extract_model([value.name for value in graph.input], [latents])
    return onnx.utils.Extractor(model).extract_model([latents], [graph.output[0].name])


def _take_noise(graph: onnx.GraphProto) -> None:
    """ONNX Runtime can seed a session, but not one run of it. So the noise comes from outside."""
    graph.input.append(onnx.helper.make_tensor_value_info(NOISE, onnx.TensorProto.FLOAT, ["samples"]))
    nodes = [
        each
        for node in graph.node
        for each in (
            _noise_like(node.input[0], node.output[0]) if node.op_type == "RandomNormalLike" else [node]
        )
    ]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _noise_like(like: str, result: str) -> Iterator[onnx.NodeProto]:
    def step(kind: str, name: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
        named = [each if each in (like, NOISE) else result + each for each in inputs]
        return onnx.helper.make_node(kind, named, [result + name], **attributes)

    yield step("Constant", "/0", value_int=0)
    yield step("Constant", "/1", value_int=1)
    yield step("Size", "/wanted", like)
    yield step("Size", "/given", NOISE)
    yield step("Range", "/count", "/0", "/wanted", "/1")
    yield step("Mod", "/places", "/count", "/given")
    yield step("Gather", "/flat", NOISE, "/places")
    yield step("Shape", "/shape", like)
    yield step("Reshape", "", "/flat", "/shape")
