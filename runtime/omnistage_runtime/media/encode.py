"""Encodes generated images and videos in formats that browsers can show."""

import contextlib
import io
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

Format = Literal["png", "jpeg", "webp"]

_QUALITY = 95
_AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_H264 = {"crf": "18", "preset": "veryfast"}


def image(pixels: NDArray[np.uint8], format: Format, quality: int | None = None) -> bytes:
    """Return an image file. `quality` is from 0 to 100, and has no effect on PNG."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, quality=_QUALITY if quality is None else quality)
    return file.getvalue()


class Mp4Writer:
    """Writes an MP4 with H.264 and AAC. Its index comes first, so that it can play while it downloads."""

    def __init__(self, path: Path | str, fps: float) -> None:
        self._file = av.open(str(path), "w", "mp4", container_options={"movflags": "+faststart"})
        self._fps = Fraction(fps).limit_denominator(1001)
        self._video: av.VideoStream = self._file.add_stream("libx264", self._fps, _H264)
        self._audio: av.AudioStream | None = None
        self._scaler = VideoReformatter()
        self._waveform: NDArray[np.float32] = np.empty((0, 0), np.float32)
        self._sample_rate = 0
        self._frames_written = 0
        self._samples_written = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file. It is complete only if `finish` was called."""
        with contextlib.suppress(av.FFmpegError):
            self._file.close()

    def add_sound(self, samples: NDArray[Any], rate: int) -> None:
        """Set the whole audio, as floats: `[samples]`, or `[channels, samples]` for 1 or 2 channels."""
        if self._frames_written or self._audio:
            raise ValueError("A video's audio must be added once, before its frames.")
        self._waveform = np.nan_to_num(np.atleast_2d(samples).astype(np.float32)).clip(-1, 1)
        self._sample_rate = rate
        layout = {1: "mono", 2: "stereo"}[len(self._waveform)]
        self._audio = self._file.add_stream("aac", rate if rate in _AAC_RATES else 48_000, layout=layout)
        self._audio.codec_context.bit_rate = 96_000 * len(self._waveform)

    def add_frames(self, frames: NDArray[np.uint8]) -> None:
        """Append `[T, H, W, 3]`. Browsers play only even sizes, so an odd last row or column is repeated."""
        for pixels in frames:
            height, width, _ = pixels.shape
            even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            self._add_frame(av.VideoFrame.from_ndarray(even, "rgb24"))
            self._write_audio_until(int(self._frames_written * self._sample_rate / self._fps))

    def finish(self) -> None:
        """Flush the encoders, and complete the file."""
        if not self._frames_written:
            raise ValueError("A video needs at least one frame.")
        self._file.mux(self._video.encode(None))
        if self._audio:
            self._write_audio_until(self._waveform.shape[1])
            self._file.mux(self._audio.encode(None))
        self._file.close()

    def _add_frame(self, frame: av.VideoFrame) -> None:
        if not self._frames_written:
            codec = self._video.codec_context
            codec.width = frame.width
            codec.height = frame.height
            codec.pix_fmt = "yuv420p"
            # Without these tags, each player would guess the colour space.
            codec.colorspace = Colorspace.ITU709
            codec.color_range = ColorRange.MPEG
            codec.color_primaries = ColorPrimaries.BT709
            codec.color_trc = ColorTrc.IEC61966_2_1
        frame = self._scaler.reformat(
            frame, format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        frame.pts = self._frames_written
        frame.time_base = 1 / self._fps
        self._frames_written += 1
        self._file.mux(self._video.encode(frame))

    def _write_audio_until(self, end: int) -> None:
        """Write the audio up to sample `end`.

        It is interleaved with the frames, so a player need not seek.
        """
        piece = np.ascontiguousarray(self._waveform[:, self._samples_written : end])
        if self._audio and piece.size:
            frame = av.AudioFrame.from_ndarray(piece, "fltp", self._audio.codec_context.layout.name)
            frame.sample_rate = self._sample_rate
            frame.pts = self._samples_written
            frame.time_base = Fraction(1, self._sample_rate)
            self._samples_written += frame.samples
            self._file.mux(self._audio.encode(frame))
