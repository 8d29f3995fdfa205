"""Measures the audio in a response that the proxy relays, without decoding it.

The proxy measures the time to first audio. In a WAV stream it also measures how long each piece plays.
For any other measurement, see vLLM-Omni's own metrics.
"""

import contextlib
import re
import struct
from collections.abc import Awaitable, Callable, Iterator

from omnistage_runtime.gateway.http import media_types
from omnistage_runtime.gateway.observability import request_context
from omnistage_runtime.gateway.observability.request_metrics import RequestMetrics

# A WAV header's RIFF, WAVE and fmt tags, and its byte rate. All bytes after it are counted as samples.
_WAV = struct.Struct("<4s4x8s12xI12x")
_AUDIO_EVENT = re.compile(rb'"type": ?"speech\.audio\.delta"|"modality": ?"audio"')


class AudioStreamMetrics:
    """Records the time to first audio and the playback metrics of one relayed response."""

    def __init__(self, metrics: RequestMetrics, content_type: str) -> None:
        self._metrics = metrics
        self._is_event_stream = content_type == media_types.EVENT_STREAM
        self._awaits_first_audio = self._is_event_stream or content_type.startswith("audio/")
        self._byte_rate = 0

    async def relay(self, piece: bytes, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Measure a piece of the body, and send it with `write`."""
        audio_bytes = self._detect_first_audio(piece) if self._awaits_first_audio else len(piece)
        if self._byte_rate and audio_bytes:
            self._metrics.record_audio(audio_bytes / self._byte_rate)
        await write(piece)
        self._metrics.record_sent()

    def _detect_first_audio(self, piece: bytes) -> int:
        """Record the first audio if this piece has it. Return the piece's size without any WAV header."""
        size = len(piece)
        if not self._is_event_stream and size >= _WAV.size:
            riff, wave, byte_rate = _WAV.unpack_from(piece)
            if riff == b"RIFF" and wave == b"WAVEfmt ":
                self._byte_rate = byte_rate
                size -= _WAV.size
        if size and (not self._is_event_stream or _AUDIO_EVENT.search(piece)):
            self._awaits_first_audio = False
            self._metrics.record_first_output("audio")
        return size


@contextlib.contextmanager
def measuring(route: str, content_type: str) -> Iterator[AudioStreamMetrics]:
    """Measure one response. It counts as complete only if the block ends without an exception."""
    metrics = RequestMetrics(route, request_context.arrival_time())
    finished = False
    try:
        yield AudioStreamMetrics(metrics, content_type)
        finished = True
    finally:
        metrics.close(finished)
