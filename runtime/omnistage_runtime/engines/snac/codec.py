"""SNAC's decoder as a codec, with noise that depends on the place in the utterance and not on the window.

The library draws fresh noise in each call, so two windows would disagree where they meet. Here the same
layers are run with noise from a table, which also leaves a forward pass that a graph can capture.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import snac
import torch
from numpy.typing import NDArray

from omnistage_runtime.engines import code2wav
from omnistage_runtime.engines.code2wav import receptive_field
from omnistage_runtime.engines.snac import cuda_graphs
from omnistage_runtime.errors import StartError

# The noise repeats after this many frames: 87 s in snac_24khz.
_NOISE_FRAMES = 1024


class SnacCodec(code2wav.Codec):
    def __init__(self, model: Any, device: Any, noise_seed: int | None, graphs: bool) -> None:
        _check(model)
        _fold_weights(model)
        self._model, self._device = model.to(device), device
        self._steady, self._captures = noise_seed is not None, graphs and device.type == "cuda"
        self._layers = _layers(model.decoder)
        self._levels = [torch.tensor(columns, device=device) for columns in _columns(model.vq_strides)]
        self._graphs: dict[code2wav.Shape, cuda_graphs.CudaGraph] = {}
        self.layout = _layout(model, accelerated=device.type != "cpu")
        self.noise = _noise(self._layers, model.vq_strides[0], noise_seed or 0, device)
        """For each layer that adds noise, a table with a row for each frame."""

    def prepare(self, shapes: Sequence[code2wav.Shape]) -> None:
        if self._captures:
            self._graphs = cuda_graphs.capture(self._forward, shapes, self.layout.frame_codes, self._device)

    def decode(self, batch: Sequence[code2wav.Excerpt]) -> NDArray[Any]:
        codes = torch.from_numpy(np.stack([excerpt.codes for excerpt in batch]))
        places = torch.tensor([each.start + (0 if self._steady else each.seed) for each in batch])
        forward = self._graphs.get(code2wav.Shape(*codes.shape[:2]), self._forward)
        with torch.inference_mode():
            return np.asarray(forward(codes.to(self._device), places.to(self._device)).cpu().numpy())

    def _forward(self, codes: Any, places: Any) -> Any:
        rows = (places[:, None] + torch.arange(codes.shape[1], device=codes.device)) % _NOISE_FRAMES
        signal = self._model.quantizer.from_codes([codes[:, :, level].flatten(1) for level in self._levels])
        for layer in self._layers:
            if layer in self.noise:
                signal = signal + self.noise[layer][rows].flatten(1)[:, None] * layer.linear(signal)
            else:
                signal = layer(signal)
        return signal[:, 0]


def _check(model: Any) -> None:
    if model.attn_window_size is not None:
        raise StartError(
            "This SNAC has attention layers, which windows cannot decode exactly; "
            "use one whose attn_window_size is null, such as snac_24khz."
        )
    if any(model.vq_strides[0] % stride for stride in model.vq_strides):
        raise StartError(f"SNAC's vq_strides must all divide the first, and {model.vq_strides} do not.")


def _fold_weights(model: Any) -> None:
    """Weight normalisation is for training, and would be worked out again in every pass."""
    for layer in list(model.modules()):
        if torch.nn.utils.parametrize.is_parametrized(layer, "weight"):
            torch.nn.utils.parametrize.remove_parametrizations(layer, "weight")


def _layers(decoder: Any) -> list[Any]:
    blocks = [part.block if isinstance(part, snac.layers.DecoderBlock) else [part] for part in decoder.model]
    return [layer for block in blocks for layer in block]


def _columns(strides: list[int]) -> list[list[int]]:
    """Where each codebook's codes stand in a frame: in the order of time, and the coarser first."""
    order = sorted((at, level) for level, stride in enumerate(strides) for at in range(0, strides[0], stride))
    return [[index for index, code in enumerate(order) if code[1] == level] for level in range(len(strides))]


def _layout(model: Any, accelerated: bool) -> code2wav.Layout:
    steps = model.vq_strides[0]
    samples = steps * math.prod(model.decoder_rates)
    span = receptive_field.Interval(0, samples - 1)
    for layer in reversed(list(model.decoder.modules())):
        if isinstance(layer, torch.nn.Conv1d | torch.nn.ConvTranspose1d):
            sizes = layer.kernel_size[0], layer.stride[0], layer.padding[0], layer.dilation[0]
            span = receptive_field.Convolution(*sizes, layer.transposed).input_interval(span)
    return code2wav.Layout(
        sample_rate=model.sampling_rate,
        frame_samples=samples,
        frame_codes=sum(steps // stride for stride in model.vq_strides),
        codebook_size=model.codebook_size,
        context=span.context(steps),
        # A CPU core needs longer for the second window than a first chunk of four frames lasts.
        first_chunk_frames=4 if accelerated else 8,
        chunk_frames=16,
        accelerated=accelerated,
    )


def _noise(layers: list[Any], steps: int, seed: int, device: Any) -> dict[Any, Any]:
    generator, tables = torch.Generator().manual_seed(seed), {}
    for layer in layers:
        if isinstance(layer, torch.nn.ConvTranspose1d):
            steps *= layer.stride[0]
        elif isinstance(layer, snac.layers.NoiseBlock):
            tables[layer] = torch.randn((_NOISE_FRAMES, steps), generator=generator).to(device)
    return tables
