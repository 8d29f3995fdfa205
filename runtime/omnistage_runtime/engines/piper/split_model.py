"""Splits a Piper voice into an acoustic model, which makes latent frames, and a vocoder, which makes audio.

A voice is published as one ONNX graph. Each stage extracts its part, by cutting at the vocoder's first layer.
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
"""The name of an added input of the acoustic model. It takes Gaussian noise, which is repeated as needed."""

_VOCODER_ENTRY = "dec.conv_pre.weight"


class VoicePart(NamedTuple):
    """The acoustic model or the vocoder of a voice, with the voice's name and configuration."""

    name: str
    config: Json
    model: onnx.ModelProto

    def session(self, threads: int) -> Any:
        """Return a new ONNX Runtime session of the model, on the CPU."""
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = self.model.SerializeToString()
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(context: Context, part: Literal["acoustic", "vocoder"]) -> VoicePart:
    """Load the stage's voice, and return one part of it."""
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
    return VoicePart(file.stem, config, _extract(onnx.load(file), part))


def _extract(model: onnx.ModelProto, part: str) -> onnx.ModelProto:
    graph = model.graph
    entry = next((node for node in graph.node if _VOCODER_ENTRY in node.input), None)
    if entry is None:
        raise StartError(f"The model is not a Piper voice: it has no {_VOCODER_ENTRY}.")
    latents = entry.input[0]
    channels = next(weight.dims[1] for weight in graph.initializer if weight.name == _VOCODER_ENTRY)
    shape = ["batch", channels, "frames"]
    graph.value_info.append(onnx.helper.make_tensor_value_info(latents, onnx.TensorProto.FLOAT, shape))
    if part == "acoustic":
        _make_noise_an_input(graph)
        return onnx.utils.Extractor(model).extract_model([value.name for value in graph.input], [latents])
    return onnx.utils.Extractor(model).extract_model([latents], [graph.output[0].name])


def _make_noise_an_input(graph: onnx.GraphProto) -> None:
    """Replace the random nodes with reads of `NOISE`. ONNX Runtime can seed a session, but not one run."""
    graph.input.append(onnx.helper.make_tensor_value_info(NOISE, onnx.TensorProto.FLOAT, ["samples"]))
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type == "RandomNormalLike":
            nodes += _noise_like(node.input[0], node.output[0])
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _noise_like(like: str, result: str) -> Iterator[onnx.NodeProto]:
    """Yield the nodes that fill the tensor `result` from `NOISE`, in the shape of the tensor `like`."""

    def make_node(kind: str, name: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
        named = [source if source in (like, NOISE) else result + source for source in inputs]
        return onnx.helper.make_node(kind, named, [result + name], **attributes)

    yield make_node("Constant", "/0", value_int=0)
    yield make_node("Constant", "/1", value_int=1)
    yield make_node("Size", "/wanted", like)
    yield make_node("Size", "/given", NOISE)
    yield make_node("Range", "/count", "/0", "/wanted", "/1")
    yield make_node("Mod", "/places", "/count", "/given")
    yield make_node("Gather", "/flat", NOISE, "/places")
    yield make_node("Shape", "/shape", like)
    yield make_node("Reshape", "", "/flat", "/shape")
