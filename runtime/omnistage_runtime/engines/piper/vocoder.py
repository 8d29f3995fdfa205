"""The engine `piper_code2wav`, which turns latent frames into audio with a Piper voice's vocoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from pydantic import Field

from omnistage_runtime.engines import arguments, code2wav
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.code2wav import receptive_field
from omnistage_runtime.engines.piper import split_model


class _Arguments(code2wav.Arguments):
    num_threads: int = Field(1, ge=1)


class PiperCodec(code2wav.Codec):
    """The vocoder of a Piper voice, as a Code2Wav codec."""

    def __init__(self, voice: split_model.VoicePart, threads: int) -> None:
        self._session = voice.session(threads)
        (self._input,) = self._session.get_inputs()
        channels = self._input.shape[1]
        samples = self.decode([code2wav.Excerpt(np.zeros((1, channels), np.float32), start=0, seed=0)]).size
        self.layout = code2wav.Layout(
            sample_rate=voice.config["audio"]["sample_rate"],
            frame_samples=samples,
            frame_codes=channels,
            context=_context_frames(voice.model.graph, samples),
            first_chunk_frames=24,
            chunk_frames=96,
        )

    def decode(self, batch: Sequence[code2wav.Excerpt]) -> NDArray[Any]:
        latents = np.ascontiguousarray([excerpt.codes.T for excerpt in batch])
        (audio,) = self._session.run(None, {self._input.name: latents})
        return np.asarray(audio).reshape(len(audio), -1)


class PiperCode2WavEngine(code2wav.Code2Wav):
    """The Code2Wav engine for Piper voices."""

    abilities = frozenset({"seed"})  # The vocoder is deterministic, so any seed is honored.

    def __init__(self, context: Context) -> None:
        settings = arguments.parse(_Arguments, context.settings.engine_args)
        voice = split_model.load(context, "vocoder")
        self.model_config = voice.config
        super().__init__(context, PiperCodec(voice, settings.num_threads), settings)


def _context_frames(graph: onnx.GraphProto, frame_samples: int) -> tuple[int, int]:
    """Return the vocoder's receptive field. Every layer but its convolutions works sample by sample."""
    intervals = {graph.output[0].name: receptive_field.Interval(0, frame_samples - 1)}
    for node in reversed(graph.node):
        interval = intervals[node.output[0]]
        if node.op_type in ("Conv", "ConvTranspose"):
            interval = _convolution(node).input_interval(interval)
        for name in node.input:
            intervals[name] = interval.union(intervals.get(name, interval))
    return intervals[graph.input[0].name].context()


def _convolution(node: onnx.NodeProto) -> receptive_field.Convolution:
    sizes = {attribute.name: attribute.ints[0] for attribute in node.attribute if attribute.ints}
    return receptive_field.Convolution(
        kernel=sizes["kernel_shape"],
        stride=sizes.get("strides", 1),
        padding=sizes.get("pads", 0),
        dilation=sizes.get("dilations", 1),
        transposed=node.op_type == "ConvTranspose",
    )
