"""Tells how long each piece of a stream's sound lasts, in each of the ways that the runtimes send it."""

import io
import wave
from typing import Protocol

from omnistage.generate.tasks import AnswerError
from omnistage_runtime.gateway.native import audio

_MAX_HEADER_BYTES = 4096
_NOT_WAV = "The sound is not PCM in WAV, so its sample rate is unknown."


class Meter(Protocol):
    rate: int | None

    def seconds(self, piece: bytes) -> float:
        """Raises AnswerError."""


class Samples:
    """A native chat. It names no rate, because the API allows just one."""

    rate: int | None = audio.OUTPUT_RATE

    def seconds(self, piece: bytes) -> float:
        return len(piece) / (2 * audio.OUTPUT_RATE)


class WavStream:
    """Speech from either runtime: one header, then samples."""

    def __init__(self) -> None:
        self.rate: int | None = None
        self._head, self._byte_rate = b"", 0

    def seconds(self, piece: bytes) -> float:
        if self._byte_rate:
            return len(piece) / self._byte_rate
        self._head += piece
        if not b"RIFF".startswith(self._head[:4]):
            raise AnswerError(_NOT_WAV)
        try:
            self.rate, self._byte_rate, start = _header(self._head)
        except AnswerError:
            if len(self._head) > _MAX_HEADER_BYTES:
                raise
            return 0
        return (len(self._head) - start) / self._byte_rate


class WavFiles:
    """A chat with vLLM-Omni: each piece is a whole file."""

    rate: int | None = None

    def seconds(self, piece: bytes) -> float:
        self.rate, byte_rate, start = _header(piece)
        return (len(piece) - start) / byte_rate


def _header(data: bytes) -> tuple[int, int, int]:
    """The samples and the bytes of a second, and where the samples start. A stream's length is left open."""
    try:
        with wave.open(source := io.BytesIO(data)) as file:
            rate, frame_bytes = file.getframerate(), file.getnchannels() * file.getsampwidth()
    # The last is how `wave` reports a chunk that is longer than the file.
    except (wave.Error, EOFError, RuntimeError):
        raise AnswerError(_NOT_WAV) from None
    if not rate:
        raise AnswerError(_NOT_WAV)
    return rate, rate * frame_bytes, source.tell()
