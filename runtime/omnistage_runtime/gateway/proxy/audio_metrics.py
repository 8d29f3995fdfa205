"""What a proxy can tell of the sound in a streamed answer, without decoding it.

That is when it begins, and in a WAV stream also how long each piece lasts. vLLM-Omni's metrics have the rest.
"""

import contextlib
import re
import struct
from collections.abc import Awaitable, Callable, Iterator

from omnistage_runtime.gateway.http import media_types
from omnistage_runtime.gateway.observability import request_context
from omnistage_runtime.gateway.observability.request_metrics import RequestMetrics

# RIFF, WAVE and fmt marks, and the bytes of a second. What follows this header is taken for samples.
_WAV = struct.Struct("<4s4x8s12xI12x")
_AUDIO_EVENT = re.compile(rb'"type": ?"speech\.audio\.delta"|"modality": ?"audio"')


class AudioStreamMetrics:
    def __init__(self, tally: RequestMetrics, content_type: str) -> None:
        self._tally, self._events = tally, content_type == media_types.EVENT_STREAM
        self._waiting = self._events or content_type.startswith("audio/")
        self._byte_rate = 0

    async def relay(self, piece: bytes, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._hear(piece)
        await write(piece)
        self._tally.record_sent()

    def _hear(self, piece: bytes) -> None:
        size = len(piece)
        if self._waiting and size >= _WAV.size and not self._events:
            riff, wave, byte_rate = _WAV.unpack_from(piece)
            if (riff, wave) == (b"RIFF", b"WAVEfmt "):
                self._byte_rate, size = byte_rate, size - _WAV.size
        if self._waiting and size and (not self._events or _AUDIO_EVENT.search(piece)):
            self._waiting = False
            self._tally.record_first_output("audio")
        if self._byte_rate and size:
            self._tally.record_audio(size / self._byte_rate)


@contextlib.contextmanager
def measuring(route: str, content_type: str) -> Iterator[AudioStreamMetrics]:
    """The block ends without an exception only if the answer was whole."""
    tally, finished = RequestMetrics(route, request_context.arrival_time()), False
    try:
        yield AudioStreamMetrics(tally, content_type)
        finished = True
    finally:
        tally.close(finished)
