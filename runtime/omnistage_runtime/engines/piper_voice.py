"""A Piper voice as two models: an acoustic model that gives latent frames, and a vocoder that sounds them.

A voice is published as one ONNX graph. Each stage cuts out its own half, at the vocoder's first layer.
"""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import onnx
import onnx.utils
import onnxruntime
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from omnistage_api import Json, loading
from omnistage_runtime.engines import weights
from omnistage_runtime.engines.base import Context, Engine
from omnistage_runtime.errors import ModelUnavailableError, StartError

_Result = TypeVar("_Result")
_Settings = TypeVar("_Settings", bound=BaseModel)

_VOCODER_ENTRY = "dec.conv_pre.weight"


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    num_threads: int = Field(1, ge=1)


def settings(kind: type[_Settings], given: Json, where: str) -> _Settings:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(map(str, loading.describe(error)))
        raise StartError(f"In {where}, {problems}. Known keys: {', '.join(kind.model_fields)}.") from None


class PiperEngine(Engine):
    def __init__(self, context: Context, half: Literal["acoustic", "vocoder"]) -> None:
        super().__init__(context)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = settings(
            _Arguments, context.settings.engine_args, "the stage"
        ).num_threads
        folder = weights.fetch(context, ("*.onnx", "*.onnx.json"))
        voices = [path for path in folder.glob("*.onnx") if path.with_suffix(".onnx.json").exists()]
        if len(voices) != 1:
            raise ModelUnavailableError(
                f"The model {context.stage.model} has {len(voices)} Piper voices in "
                f"{context.stage.model_subdir or 'its root'}; set model_subdir to a folder with one."
            )
        self.name = voices[0].stem
        context.report(f"loading {self.name}")
        self.config: Json = json.loads(voices[0].with_suffix(".onnx.json").read_bytes())
        if self.config["num_speakers"] > 1:
            raise StartError(f"The voice {self.name} has several speakers; choose one that has one.")
        onnxruntime.disable_telemetry_events()
        model = _cut(onnx.load(voices[0]), half).SerializeToString()
        self.session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._worker = ThreadPoolExecutor(1)

    async def compute(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Run one step on the engine's thread. Requests take turns, step by step."""
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)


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
