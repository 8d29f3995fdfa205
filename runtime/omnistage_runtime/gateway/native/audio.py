"""Sound files in and out, through PyAV. The calls that are not async block: make them off the event loop."""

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
# What OpenAI's clients assume of raw samples. It is every format's default, whatever the model's own rate.
OUTPUT_RATE = 24_000
_RATES = (8000, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_PLAIN = "pcm_s16le"

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]


class _Container(NamedTuple):
    muxer: str
    codec: str
    media_type: str
    bit_rate: int | None = None
    """At OUTPUT_RATE. It follows the sample rate."""
    rates: tuple[int, ...] = _RATES
    memory_bytes: int = 1 << 20
    """What an open encoder takes, with its resampler."""


FORMATS: dict[Format, _Container] = {
    "mp3": _Container("mp3", "libmp3lame", "audio/mpeg", 96_000, memory_bytes=3 << 19),
    "opus": _Container("ogg", "libopus", "audio/ogg", 64_000, (8000, 12_000, 16_000, 24_000, 48_000)),
    "aac": _Container("adts", "aac", "audio/aac", 96_000, memory_bytes=2 << 20),
    "flac": _Container("flac", "flac", "audio/flac", memory_bytes=9 << 20),
    "wav": _Container("wav", _PLAIN, "audio/wav"),
    "pcm": _Container("s16le", _PLAIN, "audio/pcm"),
}

# Codecs pad, so a clip at the limit measures a little more.
_PADDING_SECONDS = 0.15
_WRITE_OPTIONS = {"fflags": "+bitexact", "flush_packets": "1"}
# In microseconds. An Ogg page leaves only when it is full, by default after a second.
_OGG_OPTIONS = {"page_duration": "100000"}
# Converting this many takes about as long as handing them to a thread.
_QUICK_SAMPLES = 1 << 15
# FFmpeg keeps about 40 bytes for each sample of the largest frame that it was given, until the stream ends.
_FRAME_SAMPLES = 1 << 13
_SILENCE = chunks.audio(np.zeros(OUTPUT_RATE // 10), OUTPUT_RATE)


async def load(data: bytes, param: str, max_seconds: float = MAX_SECONDS) -> Chunk:
    """Return a recording decoded for a transcriber. `param` names the request's field, for errors."""
    found = await bulk.run(audio.probe, data, param, size=len(data))
    _check_duration(found["seconds"], max_seconds, param)
    expected = int(found["seconds"] * chunks.INPUT_SAMPLE_RATE) * np.float32().nbytes
    budget.reserve(expected)
    decode = functools.partial(audio.decode, data, param, chunks.INPUT_SAMPLE_RATE, channels=1, seconds=None)
    (samples,) = await bulk.run(decode, size=max(len(data), expected))
    # A file's timestamps may understate its length.
    _check_duration(len(samples) / chunks.INPUT_SAMPLE_RATE, max_seconds, param)
    budget.reserve(max(0, samples.nbytes - expected))
    return chunks.audio(samples, chunks.INPUT_SAMPLE_RATE)


def _check_duration(seconds: float, max_seconds: float, param: str) -> None:
    if seconds > max_seconds + _PADDING_SECONDS:
        raise RequestError(f"A request may hold at most {MAX_SECONDS // 60} minutes of audio.", 413, param)


class _Stream(io.BytesIO):
    """A muxer that cannot seek writes its header once, with the length left open."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class AudioEncoder:
    """Encodes sound as it arrives. With `whole`, all bytes come at the end, and the header has the length."""

    def __init__(
        self, format: Format, whole: bool = False, rate: int = OUTPUT_RATE, spool: Spool | None = None
    ) -> None:
        """With a `spool`, a whole file is written there, and no call returns any bytes."""
        self._format, self._whole, self._rate = format, whole, rate
        self.spool = spool
        # Opened when it is needed: bare samples at their own rate are spared its time and memory.
        self._muxer: _Muxer | None = None
        self._silent = True

    async def encode(self, chunk: Chunk) -> bytes:
        is_quick = FORMATS[self._format].codec == _PLAIN and len(chunk.tensors["audio"]) <= _QUICK_SAMPLES
        if is_quick and not self.spool:
            return self.add(chunk)
        return await asyncio.to_thread(self.add, chunk)

    async def end(self) -> bytes:
        return await asyncio.to_thread(self.finish) if self._muxer or self._silent else b""

    def add(self, chunk: Chunk) -> bytes:
        samples, rate = np.asarray(chunk.tensors["audio"], np.float32), chunk.meta.get("sample_rate")
        if not len(samples):
            return b""
        self._silent = False
        if self._muxer is None:
            if (self._format, rate, self._whole, samples.ndim) == ("pcm", self._rate, False, 1):
                return _sixteen_bits(samples).tobytes()
            self._muxer = _Muxer(FORMATS[self._format], self._new_sink(), self._rate)
        return self._muxer.add(samples, chunk.meta["sample_rate"])

    def finish(self) -> bytes:
        # Text such as "..." makes no sound, and players refuse a file that holds none.
        start = self.add(_SILENCE) if self._silent else b""
        return start + self._muxer.finish() if self._muxer else start

    def _new_sink(self) -> io.BytesIO | Spool:
        return (self.spool or io.BytesIO()) if self._whole else _Stream()


def _sixteen_bits(samples: NDArray[np.float32]) -> NDArray[np.int16]:
    """Rounded and clipped as FFmpeg does it."""
    return np.asarray(np.rint(np.fmin(np.fmax(samples * 32768, -32768), 32767)), "<i2")


class _Muxer:
    def __init__(self, container: _Container, sink: io.BytesIO | Spool, rate: int) -> None:
        budget.reserve(container.memory_bytes)
        self._sink = sink
        options = _WRITE_OPTIONS | (_OGG_OPTIONS if container.muxer == "ogg" else {})
        self._file = av.open(self._sink, "w", container.muxer, container_options=options)
        track = self._file.add_stream(container.codec, rate=rate, layout="mono")
        assert isinstance(track, av.AudioStream)
        if container.bit_rate:
            track.codec_context.bit_rate = container.bit_rate * rate // OUTPUT_RATE
        self._track = track
        self._written = 0

    def add(self, samples: NDArray[np.float32], rate: int) -> bytes:
        for start in range(0, len(samples), _FRAME_SAMPLES):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + _FRAME_SAMPLES], "flt", "mono")
            frame.sample_rate = rate
            frame.pts = self._written
            self._written += frame.samples
            self._file.mux(self._track.encode(frame))
        return self._sink.take() if isinstance(self._sink, _Stream) else b""

    def finish(self) -> bytes:
        self._file.mux(self._track.encode(None))
        self._file.close()
        return b"" if isinstance(self._sink, Spool) else self._sink.getvalue()
