"""Decodes a chunk from `files.attach` into arrays. Damaged data is a 400 that names the request's field."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.media import audio, files, images, videos


class DecodedVideo(NamedTuple):
    """A video's frames, their rate, and its audio if that was requested and exists."""

    frames: NDArray[np.uint8]
    fps: float
    sound: NDArray[np.float32] | None


def image(chunk: Chunk, alpha: bool = False) -> NDArray[np.uint8]:
    """Return `[H, W, 3]`, with transparent areas in white. With `alpha`, return `[H, W, 4]`."""
    picture = images.decode(files.content(chunk), chunk.meta["param"])
    if picture.mode == "RGBA" and not alpha:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    mode = "RGBA" if alpha else "RGB"
    return np.array(picture if picture.mode == mode else picture.convert(mode))


def video(
    chunk: Chunk,
    *,
    fps: float | None = None,
    size: tuple[int, int] | None = None,
    max_frames: int | None = None,
    sample_rate: int | None = None,
    channels: int = 2,
) -> DecodedVideo:
    """Return the frames as `[T, H, W, 3]`, by default at the file's own rate and `(width, height)`.

    With a `sample_rate`, the file's audio is decoded too, if it has any. It starts with the first frame.
    """
    data = files.content(chunk)
    meta = chunk.meta
    fps = fps or meta["fps"]
    frames = videos.decode(data, meta, fps, size or (meta["width"], meta["height"]), max_frames)
    if not (sample_rate and meta["sound"]):
        return DecodedVideo(frames, fps, None)
    seconds = max_frames / fps if max_frames else None
    samples = audio.decode(data, meta["param"], sample_rate, channels, seconds, meta["start"])
    return DecodedVideo(frames, fps, samples if samples.size else None)


def sound(chunk: Chunk, rate: int, channels: int, seconds: float | None = None) -> NDArray[np.float32]:
    """Return the audio as `[channels, samples]`, with 1 or 2 channels, and at most the first `seconds`."""
    return audio.decode(files.content(chunk), chunk.meta["param"], rate, channels, seconds)
