"""SNAC's decoder as a Code2Wav codec. Its noise depends on the position in the utterance, not on the window.

The library draws new noise in each call, so two windows would disagree where they meet. Here the same layers
run with noise from a table. That also lets a CUDA graph capture the forward pass.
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
    """A SNAC model as a codec. With a `noise_seed`, the same codes always give the same audio."""

    def __init__(self, model: Any, device: Any, noise_seed: int | None, graphs: bool) -> None:
        _check_supported(model)
        _fold_weights(model)
        self._model = model.to(device)
        self._device = device
        self._has_fixed_noise = noise_seed is not None
        self._captures_graphs = graphs and device.type == "cuda"
        self._layers = _layers(model.decoder)
        self._levels = [torch.tensor(columns, device=device) for columns in _columns(model.vq_strides)]
        self._graphs: dict[code2wav.Shape, cuda_graphs.CudaGraph] = {}
        self.layout = _layout(model, accelerated=device.type != "cpu")
        self.noise = _noise_tables(self._layers, model.vq_strides[0], noise_seed or 0, device)
        """For each layer that adds noise, a table with a row for each frame."""

    def prepare(self, shapes: Sequence[code2wav.Shape]) -> None:
        if self._captures_graphs:
            self._graphs = cuda_graphs.capture(self._forward, shapes, self.layout.frame_codes, self._device)

    def decode(self, batch: Sequence[code2wav.Excerpt]) -> NDArray[Any]:
        codes = torch.from_numpy(np.stack([excerpt.codes for excerpt in batch]))
        if self._has_fixed_noise:
            offsets = torch.tensor([excerpt.start for excerpt in batch])
        else:
            offsets = torch.tensor([excerpt.start + excerpt.seed for excerpt in batch])
        forward = self._graphs.get(code2wav.Shape(*codes.shape[:2]), self._forward)
        with torch.inference_mode():
            return np.asarray(forward(codes.to(self._device), offsets.to(self._device)).cpu().numpy())

    def _forward(self, codes: Any, offsets: Any) -> Any:
        rows = (offsets[:, None] + torch.arange(codes.shape[1], device=codes.device)) % _NOISE_FRAMES
        signal = self._model.quantizer.from_codes([codes[:, :, level].flatten(1) for level in self._levels])
        for layer in self._layers:
            if layer in self.noise:
                signal = signal + self.noise[layer][rows].flatten(1)[:, None] * layer.linear(signal)
            else:
                signal = layer(signal)
        return signal[:, 0]


def _check_supported(model: Any) -> None:
    if model.attn_window_size is not None:
        raise StartError(
            "This SNAC has attention layers, which windows cannot decode exactly; "
            "use one whose attn_window_size is null, such as snac_24khz."
        )
    if any(model.vq_strides[0] % stride for stride in model.vq_strides):
        raise StartError(f"SNAC's vq_strides must all divide the first, and {model.vq_strides} do not.")


def _fold_weights(model: Any) -> None:
    """Remove weight normalization, which serves only training and would be computed in every pass."""
    for layer in list(model.modules()):
        if torch.nn.utils.parametrize.is_parametrized(layer, "weight"):
            torch.nn.utils.parametrize.remove_parametrizations(layer, "weight")


def _layers(decoder: Any) -> list[Any]:
    layers: list[Any] = []
    for module in decoder.model:
        layers += module.block if isinstance(module, snac.layers.DecoderBlock) else [module]
    return layers


def _columns(strides: list[int]) -> list[list[int]]:
    """Return each codebook's columns in a frame. Codes are ordered by time, and then from coarse to fine."""
    codes = []
    for level, stride in enumerate(strides):
        codes += [(time, level) for time in range(0, strides[0], stride)]
    columns: list[list[int]] = [[] for _ in strides]
    for column, (_, level) in enumerate(sorted(codes)):
        columns[level].append(column)
    return columns


def _layout(model: Any, accelerated: bool) -> code2wav.Layout:
    steps = model.vq_strides[0]
    samples = steps * math.prod(model.decoder_rates)
    interval = receptive_field.Interval(0, samples - 1)
    for layer in reversed(list(model.decoder.modules())):
        if isinstance(layer, torch.nn.Conv1d | torch.nn.ConvTranspose1d):
            convolution = receptive_field.Convolution(
                kernel=layer.kernel_size[0],
                stride=layer.stride[0],
                padding=layer.padding[0],
                dilation=layer.dilation[0],
                transposed=layer.transposed,
            )
            interval = convolution.input_interval(interval)
    return code2wav.Layout(
        sample_rate=model.sampling_rate,
        frame_samples=samples,
        frame_codes=sum(steps // stride for stride in model.vq_strides),
        codebook_size=model.codebook_size,
        context=interval.context(steps),
        # On a CPU core, decoding the second window takes longer than four frames play, so the first chunk is
        # larger there.
        first_chunk_frames=4 if accelerated else 8,
        chunk_frames=16,
        accelerated=accelerated,
    )


def _noise_tables(layers: list[Any], steps: int, seed: int, device: Any) -> dict[Any, Any]:
    generator = torch.Generator().manual_seed(seed)
    tables = {}
    for layer in layers:
        if isinstance(layer, torch.nn.ConvTranspose1d):
            steps *= layer.stride[0]
        elif isinstance(layer, snac.layers.NoiseBlock):
            tables[layer] = torch.randn((_NOISE_FRAMES, steps), generator=generator).to(device)
    return tables
