"""What a decoder made, as the chunks of an image or a video."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.diffusion.settings import GenerationSettings, invalid_setting
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import frames

_PIECE_BYTES = 64 << 20


def check_finite(values: Any) -> None:
    """Of an array, or a tensor on any device. What is not a number would otherwise come out black."""
    if not math.isfinite(values.max() - values.min()):
        raise RequestError("The model's output is not finite; check the stages' dtype.", 500)


def pixels(made: Any, settings: GenerationSettings) -> NDArray[np.uint8]:
    """`[T, H, W, 3]`, from frames of floats. A pipeline that has rounded the request is found out here."""
    check_finite(made)
    stacked = frames.stack(made, len(made))
    for name, value in zip(("num_frames", "height", "width"), stacked.shape, strict=False):
        if (asked := getattr(settings, name)) not in (None, value):
            raise invalid_setting(name, f"This model rounds a {name} of {asked} to {value}.")
    return stacked


def video_chunks(video: NDArray[np.uint8], fps: float) -> Iterator[Chunk]:
    count = max(1, _PIECE_BYTES // video[0].nbytes)
    for start in range(0, len(video), count):
        yield Chunk(tensors={"frames": video[start : start + count]}, meta={"fps": fps})
