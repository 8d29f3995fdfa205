"""Stacks frames into one array with a single copy. A reference video can take a gigabyte."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from omnistage_runtime import tensors

_CHANNELS = (1, 3, 4)


def stack(frames: Iterable[Any], count: int) -> NDArray[np.uint8]:
    """Return one contiguous uint8 `[count, H, W, 3]` array, which shares no memory with `frames`.

    uint8 `[H, W, 3]` frames are copied once, exactly, whatever their strides. Any others are first converted,
    one at a time: PIL images, floats from 0 to 1, 16 bits, grey, alpha (dropped), and channels first.
    """
    result = None
    for index, pixels in zip(range(count), map(_to_rgb, frames), strict=True):
        if result is None:
            # NumPy is used because it asks the kernel for huge pages, and torch does not. Page faults are
            # much of the cost of this copy.
            result = np.empty((count, *pixels.shape), np.uint8)
        if pixels.shape != result.shape[1:]:
            raise ValueError(f"Frame {index} has the shape {pixels.shape}, and the first {result.shape[1:]}.")
        result[index] = pixels
    if result is None:
        raise ValueError("There are no frames.")
    return result


def _to_rgb(frame: Any) -> NDArray[Any]:
    """Return the frame as uint8 `[H, W, 3]`. For a frame of uint8, that is a view."""
    if isinstance(frame, Image.Image):
        return np.asarray(frame if frame.mode == "RGB" else frame.convert("RGB"))
    pixels = np.atleast_3d(tensors.to_numpy(frame))
    if pixels.shape[-1] not in _CHANNELS:
        pixels = np.moveaxis(pixels, 0, -1)
    if np.ndim(frame) not in (2, 3) or pixels.shape[-1] not in _CHANNELS:
        raise ValueError(
            f"A frame must be a picture with 1, 3 or 4 channels, not of the shape {np.shape(frame)}."
        )
    return np.broadcast_to(_to_uint8(pixels[..., :3]), (*pixels.shape[:2], 3))


def _to_uint8(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind in "iu" and pixels.dtype != np.uint16:
        raise ValueError(f"Frames of {pixels.dtype} have no agreed value for white.")
    scale = 255 / 65535 if pixels.dtype == np.uint16 else 255
    return np.asarray(np.nan_to_num(pixels.astype(np.float32) * scale).clip(0, 255).round(), np.uint8)
