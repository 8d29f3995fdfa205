"""Converts the decoder's output into the chunks of an image or a video."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.diffusion.settings import GenerationSettings, invalid_setting
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import frames

_CHUNK_BYTES = 64 << 20


def check_finite(values: Any) -> None:
    """Raise `RequestError` if an array or a tensor holds NaN or infinity, which would come out black."""
    if not math.isfinite(values.max() - values.min()):
        raise RequestError("The model's output is not finite; check the stages' dtype.", 500)


def to_pixels(decoded: Any, settings: GenerationSettings) -> NDArray[np.uint8]:
    """Convert float frames to `[T, H, W, 3]`. Raise `RequestError` if the pipeline has rounded the size."""
    check_finite(decoded)
    stacked = frames.stack(decoded, len(decoded))
    for name, value in zip(("num_frames", "height", "width"), stacked.shape, strict=False):
        requested = getattr(settings, name)
        if requested not in (None, value):
            raise invalid_setting(name, f"This model rounds a {name} of {requested} to {value}.")
    return stacked


def video_chunks(video: NDArray[np.uint8], fps: float) -> Iterator[Chunk]:
    """Yield the video in chunks of bounded size."""
    count = max(1, _CHUNK_BYTES // video[0].nbytes)
    for start in range(0, len(video), count):
        yield Chunk(tensors={"frames": video[start : start + count]}, meta={"fps": fps})
