"""Frames as a tensor. A reference video takes a gigabyte, so every copy of it costs time and memory."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from omnistage_runtime import tensors

_CHANNELS = (1, 3, 4)


def to_tensor(frames: Sequence[Any] | NDArray[Any]) -> Any:
    """One contiguous uint8 `[T, H, W, 3]` tensor, which shares no memory with `frames`.

    uint8 `[H, W, 3]` frames are copied once, exactly, whatever their strides. Any others are first converted,
    one at a time: PIL images, floats from 0 to 1, 16 bits, grey, alpha (dropped), and channels first.
    """
    if not len(frames):
        raise ValueError("There are no frames.")
    # NumPy asks the kernel for huge pages and torch does not, and page faults are most of a copy's cost.
    result = np.empty((len(frames), *_rgb(frames[0]).shape), np.uint8)
    for index, frame in enumerate(frames):
        pixels = _rgb(frame)
        if pixels.shape != result.shape[1:]:
            raise ValueError(f"Frame {index} has the shape {pixels.shape}, and the first {result.shape[1:]}.")
        result[index] = pixels
    return importlib.import_module("torch").from_numpy(result)


def _rgb(frame: Any) -> NDArray[Any]:
    """A view, if the frame is of uint8."""
    if isinstance(frame, Image.Image):
        return np.asarray(frame if frame.mode == "RGB" else frame.convert("RGB"))
    pixels = np.atleast_3d(tensors.to_numpy(frame))
    if pixels.shape[-1] not in _CHANNELS:
        pixels = np.moveaxis(pixels, 0, -1)
    if np.ndim(frame) not in (2, 3) or pixels.shape[-1] not in _CHANNELS:
        raise ValueError(
            f"A frame must be a picture with 1, 3 or 4 channels, not of the shape {np.shape(frame)}."
        )
    return np.broadcast_to(_bytes(pixels[..., :3]), (*pixels.shape[:2], 3))


def _bytes(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind in "iu" and pixels.dtype != np.uint16:
        raise ValueError(f"Frames of {pixels.dtype} have no agreed value for white.")
    scale = 255 / 65535 if pixels.dtype == np.uint16 else 255
    return np.nan_to_num(pixels.astype(np.float32) * scale).clip(0, 255).round().astype(np.uint8)
