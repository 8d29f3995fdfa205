"""Decodes uploaded audio and encodes the audio of responses, with PyAV.

The functions that are not async block, so call them outside the event loop.
"""

import asyncio
import functools
import io
from typing import Literal, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from omnistage_runtime import bulk, chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.memory.spool import Spool
from omnistage_runtime.media import audio, limits

MAX_SECONDS = limits.AUDIO_SECONDS.maximum
# OpenAI's clients assume this rate for raw samples. It is the default for every format and every model.
OUTPUT_RATE = 24_000
_RATES = (8000, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_PCM_CODEC = "pcm_s16le"

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]


class _AudioFormat(NamedTuple):
    """The muxer, codec and limits of one audio format."""

    muxer: str
    codec: str
    media_type: str
    bit_rate: int | None = None
    """The bit rate at OUTPUT_RATE. It is scaled in proportion to the sample rate."""
    rates: tuple[int, ...] = _RATES
    memory_bytes: int = 1 << 20
    """The memory that an open encoder and its resampler use."""


FORMATS: dict[Format, _AudioFormat] = {
    "mp3": _AudioFormat("mp3", "libmp3lame", "audio/mpeg", 96_000, memory_bytes=3 << 19),
    "opus": _AudioFormat("ogg", "libopus", "audio/ogg", 64_000, (8000, 12_000, 16_000, 24_000, 48_000)),
    "aac": _AudioFormat("adts", "aac", "audio/aac", 96_000, memory_bytes=2 << 20),
    "flac": _AudioFormat("flac", "flac", "audio/flac", memory_bytes=9 << 20),
    "wav": _AudioFormat("wav", _PCM_CODEC, "audio/wav"),
    "pcm": _AudioFormat("s16le", _PCM_CODEC, "audio/pcm"),
}

# Codecs add padding, so a clip that is exactly at the limit measures a little longer.
_PADDING_SECONDS = 0.15
_WRITE_OPTIONS = {"fflags": "+bitexact", "flush_packets": "1"}
# In microseconds. An Ogg page is written only when it is full, by default after a second.
_OGG_OPTIONS = {"page_duration": "100000"}
# A chunk of up to this many samples is converted on the event loop, because handing it to a thread would take
# about as long.
_INLINE_SAMPLES = 1 << 15
# FFmpeg keeps about 40 bytes for each sample of the largest frame that it was given, until the stream ends.
_FRAME_SAMPLES = 1 << 13
_SILENCE = chunks.audio(np.zeros(OUTPUT_RATE // 10), OUTPUT_RATE)


async def load(data: bytes, param: str, max_seconds: float = MAX_SECONDS) -> Chunk:
    """Return a recording decoded for a transcriber. `param` names the request's field, for errors."""
    probed = await bulk.run(audio.probe, data, param, size=len(data))
    _check_duration(probed["seconds"], max_seconds, param)
    expected_bytes = int(probed["seconds"] * chunks.INPUT_SAMPLE_RATE) * np.float32().nbytes
    budget.reserve(expected_bytes)
    decode = functools.partial(audio.decode, data, param, chunks.INPUT_SAMPLE_RATE, channels=1, seconds=None)
    (samples,) = await bulk.run(decode, size=max(len(data), expected_bytes))
    # A file's timestamps may understate its length.
    _check_duration(len(samples) / chunks.INPUT_SAMPLE_RATE, max_seconds, param)
    budget.reserve(max(0, samples.nbytes - expected_bytes))
    return chunks.audio(samples, chunks.INPUT_SAMPLE_RATE)


def _check_duration(seconds: float, max_seconds: float, param: str) -> None:
    if seconds > max_seconds + _PADDING_SECONDS:
        raise RequestError(f"A request may hold at most {MAX_SECONDS // 60} minutes of audio.", 413, param)


class _UnseekableSink(io.BytesIO):
    """The output of a streamed file. A muxer that cannot seek writes its header with no length."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class AudioEncoder:
    """Encodes audio chunks as they arrive.

    With `whole`, all bytes are returned at the end, and the file's header has its length.
    """

    def __init__(
        self, format: Format, whole: bool = False, rate: int = OUTPUT_RATE, spool: Spool | None = None
    ) -> None:
        """Create an encoder.

        With `whole` and a `spool`, the file is written to the spool and is not returned.
        """
        self._format = format
        self._whole = whole
        self._rate = rate
        self.spool = spool
        # The muxer is opened on first use, because raw samples that need no resampling need no muxer.
        self._muxer: _Muxer | None = None
        self._is_empty = True

    async def encode(self, chunk: Chunk) -> bytes:
        """Encode a chunk without blocking the event loop. Return the bytes that are ready to send."""
        is_cheap = (
            FORMATS[self._format].codec == _PCM_CODEC and len(chunk.tensors["audio"]) <= _INLINE_SAMPLES
        )
        if is_cheap and not self.spool:
            return self.add(chunk)
        return await asyncio.to_thread(self.add, chunk)

    async def end(self) -> bytes:
        """Finish the file without blocking the event loop, and return its last bytes."""
        if self._muxer or self._is_empty:
            return await asyncio.to_thread(self.finish)
        return b""

    def add(self, chunk: Chunk) -> bytes:
        """The blocking form of `encode`."""
        samples = np.asarray(chunk.tensors["audio"], np.float32)
        if not len(samples):
            return b""
        self._is_empty = False
        if self._muxer is None:
            is_raw_stream = self._format == "pcm" and not self._whole
            if is_raw_stream and chunk.meta.get("sample_rate") == self._rate and samples.ndim == 1:
                return _to_int16(samples).tobytes()
            self._muxer = _Muxer(FORMATS[self._format], self._new_sink(), self._rate)
        return self._muxer.add(samples, chunk.meta["sample_rate"])

    def finish(self) -> bytes:
        """The blocking form of `end`."""
        # Text such as "..." produces no audio, and players reject a file that has no samples.
        start = self.add(_SILENCE) if self._is_empty else b""
        return start + self._muxer.finish() if self._muxer else start

    def _new_sink(self) -> io.BytesIO | Spool:
        if not self._whole:
            return _UnseekableSink()
        return self.spool or io.BytesIO()


def _to_int16(samples: NDArray[np.float32]) -> NDArray[np.int16]:
    """Convert samples to 16 bits, with the same rounding and clipping as FFmpeg."""
    return np.asarray(np.rint(np.fmin(np.fmax(samples * 32768, -32768), 32767)), "<i2")


class _Muxer:
    """An open FFmpeg encoder and container with one mono track."""

    def __init__(self, audio_format: _AudioFormat, sink: io.BytesIO | Spool, rate: int) -> None:
        budget.reserve(audio_format.memory_bytes)
        self._sink = sink
        options = _WRITE_OPTIONS | (_OGG_OPTIONS if audio_format.muxer == "ogg" else {})
        self._file = av.open(self._sink, "w", audio_format.muxer, container_options=options)
        track = self._file.add_stream(audio_format.codec, rate=rate, layout="mono")
        assert isinstance(track, av.AudioStream)
        if audio_format.bit_rate:
            track.codec_context.bit_rate = audio_format.bit_rate * rate // OUTPUT_RATE
        self._track = track
        self._samples_written = 0

    def add(self, samples: NDArray[np.float32], rate: int) -> bytes:
        for start in range(0, len(samples), _FRAME_SAMPLES):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + _FRAME_SAMPLES], "flt", "mono")
            frame.sample_rate = rate
            frame.pts = self._samples_written
            self._samples_written += frame.samples
            self._file.mux(self._track.encode(frame))
        return self._sink.take() if isinstance(self._sink, _UnseekableSink) else b""

    def finish(self) -> bytes:
        self._file.mux(self._track.encode(None))
        self._file.close()
        return b"" if isinstance(self._sink, Spool) else self._sink.getvalue()
