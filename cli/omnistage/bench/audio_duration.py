"""Computes the duration of each chunk of streamed audio, in each format that the runtimes send."""

import io
import wave
from typing import NamedTuple, Protocol

from omnistage.generate.tasks import BadResponseError
from omnistage_runtime.gateway.native import audio

_MAX_HEADER_BYTES = 4096
_NOT_WAV = "The audio is not PCM in WAV, so its sample rate is unknown."


class DurationReader(Protocol):
    """Reads the audio chunks of one response, in order."""

    sample_rate: int | None

    def seconds(self, chunk: bytes) -> float:
        """Return the duration of the next chunk, or raise `BadResponseError`."""


def reader_for(is_chat: bool, is_native: bool) -> DurationReader:
    if not is_chat:
        return _WavStreamReader()
    return _PcmReader() if is_native else _WavFilesReader()


class _PcmReader:
    """Raw 16-bit samples, as in a native chat.

    The response states no sample rate, because the API has only one rate.
    """

    sample_rate: int | None = audio.OUTPUT_RATE

    def seconds(self, chunk: bytes) -> float:
        return len(chunk) / (2 * audio.OUTPUT_RATE)


class _WavStreamReader:
    """One WAV header and then samples, as in speech from either runtime."""

    def __init__(self) -> None:
        self.sample_rate: int | None = None
        self._first_bytes = b""
        self._bytes_per_second = 0

    def seconds(self, chunk: bytes) -> float:
        if self._bytes_per_second:
            return len(chunk) / self._bytes_per_second
        self._first_bytes += chunk
        if not b"RIFF".startswith(self._first_bytes[:4]):
            raise BadResponseError(_NOT_WAV)
        try:
            header = _read_header(self._first_bytes)
        except BadResponseError:
            if len(self._first_bytes) > _MAX_HEADER_BYTES:
                raise
            # The rest of the header may be in the next chunk.
            return 0
        self.sample_rate = header.sample_rate
        self._bytes_per_second = header.bytes_per_second
        return (len(self._first_bytes) - header.size) / header.bytes_per_second


class _WavFilesReader:
    """A whole WAV file in each chunk, as in a chat with vLLM-Omni."""

    sample_rate: int | None = None

    def seconds(self, chunk: bytes) -> float:
        header = _read_header(chunk)
        self.sample_rate = header.sample_rate
        return (len(chunk) - header.size) / header.bytes_per_second


class _WavHeader(NamedTuple):
    sample_rate: int
    bytes_per_second: int
    size: int


def _read_header(data: bytes) -> _WavHeader:
    """Parse the header at the start of `data`.

    Its length field is ignored, because a stream does not know its length in advance.
    """
    source = io.BytesIO(data)
    try:
        with wave.open(source) as file:
            sample_rate = file.getframerate()
            frame_bytes = file.getnchannels() * file.getsampwidth()
    # `wave` raises RuntimeError for a RIFF chunk that is longer than the file.
    except (wave.Error, EOFError, RuntimeError):
        raise BadResponseError(_NOT_WAV) from None
    if not sample_rate:
        raise BadResponseError(_NOT_WAV)
    return _WavHeader(sample_rate, sample_rate * frame_bytes, source.tell())
