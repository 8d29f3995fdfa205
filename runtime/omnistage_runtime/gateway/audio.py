"""Sound files in and out, through PyAV. These calls block: make them off the event loop."""

import io
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from omnistage_runtime import chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError

MAX_SECONDS = 1800
# What OpenAI's clients assume of raw samples. Every format uses it, whatever the model's own rate.
OUTPUT_RATE = 24_000

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]


class _Container(NamedTuple):
    muxer: str
    codec: str
    media_type: str
    bit_rate: int | None = None


FORMATS: dict[Format, _Container] = {
    "mp3": _Container("mp3", "libmp3lame", "audio/mpeg", 96_000),
    "opus": _Container("ogg", "libopus", "audio/ogg", 64_000),
    "aac": _Container("adts", "aac", "audio/aac", 96_000),
    "flac": _Container("flac", "flac", "audio/flac"),
    "wav": _Container("wav", "pcm_s16le", "audio/wav"),
    "pcm": _Container("s16le", "pcm_s16le", "audio/pcm"),
}

# Left to itself, FFmpeg also opens playlists, which can name URLs and local files.
_READ_OPTIONS = {
    "format_whitelist": "wav,mp3,flac,ogg,mov,matroska,aac,mpeg,aiff",
    "protocol_whitelist": "none",
}
_WRITE_OPTIONS = {"fflags": "+bitexact", "flush_packets": "1", "page_duration": "100000"}
_SILENCE = chunks.audio(np.zeros(OUTPUT_RATE // 10), OUTPUT_RATE)


def decode(data: bytes, param: str, max_seconds: float = MAX_SECONDS) -> Chunk:
    """A sound file as a stage hears it. `param` names the request's field, for errors."""
    pieces, samples = [], 0
    try:
        for piece in _pieces(data, param):
            samples += len(piece)
            if samples > max_seconds * chunks.HEARING_RATE:
                raise RequestError(
                    f"A request may hold at most {MAX_SECONDS // 60} minutes of audio.", 413, param
                )
            pieces.append(piece)
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        known = "wav, mp3, flac, ogg, m4a, mp4, webm"
        raise RequestError(
            f"The audio cannot be decoded ({cause}); send one of: {known}.", param=param
        ) from None
    if not samples:
        raise RequestError("The audio holds no sound.", param=param)
    return chunks.audio(np.nan_to_num(np.concatenate(pieces), posinf=1, neginf=-1), chunks.HEARING_RATE)


def _pieces(data: bytes, param: str) -> Iterator[NDArray[Any]]:
    with av.open(io.BytesIO(data), "r", container_options=_READ_OPTIONS, metadata_errors="ignore") as file:
        if not file.streams.audio:
            raise RequestError("The file has no audio track.", param=param)
        resampler = av.AudioResampler("flt", "mono", chunks.HEARING_RATE)
        for frame in file.decode(file.streams.audio[0]):
            yield from (piece.to_ndarray()[0] for piece in resampler.resample(frame))
        yield from (piece.to_ndarray()[0] for piece in resampler.resample(None))


class _Stream(io.BytesIO):
    """A muxer that cannot seek writes its header once, with the length left open."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class Encoder:
    """Encodes sound as it arrives. With `whole`, all bytes come at the end, and the header has the length."""

    def __init__(self, format: Format, whole: bool = False) -> None:
        container = FORMATS[format]
        self._sink = io.BytesIO() if whole else _Stream()
        self._file = av.open(self._sink, "w", container.muxer, container_options=_WRITE_OPTIONS)
        track = self._file.add_stream(container.codec, rate=OUTPUT_RATE, layout="mono")
        assert isinstance(track, av.AudioStream)
        if container.bit_rate:
            track.bit_rate = container.bit_rate
        self._track = track
        self._written = 0

    def add(self, chunk: Chunk) -> bytes:
        samples = chunk.tensors["audio"]
        if len(samples):
            frame = av.AudioFrame.from_ndarray(np.asarray(samples, np.float32)[None], "flt", "mono")
            frame.sample_rate, frame.pts = chunk.meta["sample_rate"], self._written
            self._written += len(samples)
            self._file.mux(self._track.encode(frame))
        return self._sink.take() if isinstance(self._sink, _Stream) else b""

    def finish(self) -> bytes:
        # Text such as "..." makes no sound, and players refuse a file that holds none.
        start = b"" if self._written else self.add(_SILENCE)
        self._file.mux(self._track.encode(None))
        self._file.close()
        return start + self._sink.getvalue()
