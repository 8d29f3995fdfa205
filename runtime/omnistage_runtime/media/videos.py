"""Probes and decodes a video's frames as a player shows them: upright, with square pixels, at a steady rate.

Frames are dropped and scaled as they are decoded, so memory use depends on the request and not on the file.
"""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation, VideoReformatter
from numpy.typing import NDArray

from omnistage_api import Json
from omnistage_runtime import bulk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import containers, frames, limits, splitting, truncation

_SCALING = Interpolation.LANCZOS | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_TO_SDR: dict[str, Any] = {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}


class _Orientation(NamedTuple):
    """A rotation or mirroring: whether the axes are swapped, and the direction of rows and columns."""

    swap: bool = False
    down: int = 1
    right: int = 1

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> "_Orientation":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # The matrix shows the stored point (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        swap = abs(b) > abs(a)
        down, right = (b, c) if swap else (d, a)
        return cls(swap, -1 if down < 0 else 1, -1 if right < 0 else 1)


def has_video(data: bytes, param: str) -> bool:
    """Return whether the upload's first file has a video track."""
    with containers.open_media(splitting.split(data, param)[0], param, None) as file:
        return bool(containers.video_tracks(file))


def probe(data: bytes, param: str) -> Json:
    """Check a video against the limits, and return its size and timing. Only its first frame is decoded."""
    source = _only_file(data, param)
    _check_tracks(source, param)
    with containers.open_media(source, param, "video") as file:
        extent = containers.measure(file, _track(file, param), limits.VIDEO_SECONDS, limits.FRAMES, param)
    with containers.open_media(source, param, "video") as file:
        # PyAV shows the display matrix only on a frame.
        track = _track(file, param)
        start, frame = next(_timed_frames(file, track, param))
        width = max(1, round(frame.width * (track.sample_aspect_ratio or 1)))
        limits.FRAME_PIXELS.check(width * frame.height, param)
        height = frame.height
        if _Orientation.from_frame(frame).swap:
            width, height = height, width
        stated_fps = float(track.guessed_rate or 25)
        has_audio = bool(file.streams.audio)
    seconds = max(extent.end - extent.start, 1 / stated_fps)
    fps = stated_fps if abs(stated_fps * seconds - extent.packets) < 0.5 else extent.packets / seconds
    timing = {"frames": extent.packets, "seconds": seconds, "fps": fps, "start": float(start)}
    return {"width": width, "height": height, "sound": has_audio, **timing}


def decode(
    data: bytes, meta: Json, fps: float, size: tuple[int, int], max_frames: int | None
) -> NDArray[np.uint8]:
    """Return `[T, H, W, 3]` at this frame rate and `(width, height)`. `meta` holds the result of `probe`."""
    count = max(1, _frame_index(meta["seconds"], fps))
    count = min(count, max_frames or count)
    limits.DECODED_BYTES.check(count * math.prod(size) * 3, meta["param"])
    with containers.open_media(_only_file(data, meta["param"]), meta["param"], "video") as file:
        return frames.stack(_rgb_frames(_sampled(file, meta, fps, count), size), count)


def _only_file(data: bytes, param: str) -> splitting.MediaFile:
    truncation.check(data, param)
    files = splitting.split(data, param)
    if len(files) > 1:
        raise RequestError(
            f"The video is {len(files)} files joined end to end; send each alone.", param=param
        )
    return files[0]


def _check_tracks(source: splitting.MediaFile, param: str) -> None:
    """Limit the total frame size of all tracks, because FFmpeg holds a frame of each as it opens a video."""
    with containers.open_media(source, param, "video", headers_only=True) as file:
        decoders = [track.codec_context for track in containers.video_tracks(file) if track.codec_context]
        if len(decoders) > 1:
            limits.TRACK_PIXELS.check(sum(codec.width * codec.height for codec in decoders), param)


def _sampled(file: InputContainer, meta: Json, fps: float, count: int) -> Iterator[tuple[av.VideoFrame, int]]:
    """Resample to `fps`. Yield each frame that is kept, with the number of output frames that repeat it."""
    timed = _timed_frames(file, _track(file, meta["param"]), meta["param"])
    start, shown = next(timed)
    time = start
    done = 0
    for time, frame in timed:
        index = _frame_index(time - start, fps)
        if index >= count:
            break
        if index > done:
            yield shown, index - done
        shown = frame
        done = max(done, index)
    else:
        _check_end(float(time - start) + _duration(shown), meta)
    yield shown, count - done


def _frame_index(seconds: float | Fraction, fps: float) -> int:
    """Return the index of the output frame that is nearest to this time."""
    return math.floor(seconds * fps + 0.5 + 1e-9)


def _duration(frame: av.VideoFrame) -> float:
    return float((frame.duration or 0) * (frame.time_base or 0))


def _check_end(seconds: float, meta: Json) -> None:
    """Reject a video that decodes to less than its length. A decoder may drop damaged data silently."""
    if seconds < meta["seconds"] - max(0.5, 2 / meta["fps"]):
        raise containers.damaged_file_error(
            f"only {seconds:.1f} of its {meta['seconds']:.1f} seconds decode", meta["param"]
        )


def _track(file: InputContainer, param: str) -> av.VideoStream:
    track = containers.first_decodable(containers.video_tracks(file), "video", param)
    assert isinstance(track, av.VideoStream)
    decoder = track.codec_context
    limits.FRAME_PIXELS.check(decoder.width * decoder.height, param)
    decoder.options = dict(containers.DECODER_OPTIONS)
    decoder.thread_type = "FRAME"  # With threads for slices, H.264's decoder does not mark a damaged frame.
    return track


def _timed_frames(
    file: InputContainer, track: av.VideoStream, param: str
) -> Iterator[tuple[Fraction, av.VideoFrame]]:
    """Yield at least one frame, each with its time. Each frame's size is checked, as it can change."""
    count = 0
    time = Fraction(0)
    for count, frame in enumerate(file.decode(track), 1):
        bulk.checkpoint()
        limits.FRAMES.check(count, param)
        limits.FRAME_PIXELS.check(frame.width * frame.height, param)
        if frame.is_corrupt:
            raise containers.damaged_file_error(f"frame {count} does not decode", param)
        if frame.pts is not None and frame.time_base:
            time = frame.pts * frame.time_base
        yield time, frame
        time += 1 / (track.guessed_rate or Fraction(25))  # For a frame with no time of its own.
    if not count:
        raise containers.damaged_file_error("no frame decodes", param)


def _rgb_frames(shown: Iterable[tuple[av.VideoFrame, int]], size: tuple[int, int]) -> Iterator[NDArray[Any]]:
    """Yield the frames scaled, upright and in RGB, as views of FFmpeg's own buffers."""
    scaler = VideoReformatter()
    for frame, repeats in shown:
        orientation = _Orientation.from_frame(frame)
        colours = _TO_SDR if frame.color_trc in _HDR else {}
        width, height = size[::-1] if orientation.swap else size
        pixels = scaler.reformat(
            frame,
            width,
            height,
            "rgb24",
            interpolation=_SCALING,
            src_color_range=frame.color_range,
            **colours,
        ).to_ndarray()
        if orientation.swap:
            pixels = pixels.swapaxes(0, 1)
        yield from [pixels[:: orientation.down, :: orientation.right]] * repeats
