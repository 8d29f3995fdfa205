"""Simulates a client that plays a response's audio as it arrives, to count the gaps that it would hear."""

from omnistage_runtime.gateway.observability import metrics

BUFFER_SECONDS = 0.05
"""The audio that every player buffers. A shorter delay makes no gap."""


class PlaybackBuffer:
    """The buffer of a player that waits `buffer_seconds` before it starts, and again after each underrun.

    The gateway's metrics and `omnistage bench` both use it, so that they count gaps in the same way.
    """

    def __init__(self, buffer_seconds: float = BUFFER_SECONDS) -> None:
        self._buffer_seconds = buffer_seconds
        self._empty_at: float | None = None

    def add(self, seconds: float, now: float) -> float | None:
        """Add a chunk of this duration. Return the length of the gap before it, or None if there is none."""
        gap = None
        if self._empty_at is None:
            self._empty_at = now + self._buffer_seconds
        elif now > self._empty_at:
            gap = now - self._empty_at + self._buffer_seconds
            self._empty_at = now + self._buffer_seconds
        self._empty_at += seconds
        return gap

    def restart_if_empty(self, now: float) -> None:
        """If the buffer has run out, treat the next chunk as the first one, so that it reports no gap."""
        if self._empty_at is not None and now > self._empty_at:
            self._empty_at = None


class PlaybackTracker:
    """The audio metrics of one response. Playback starts when the gateway sends the first audio."""

    def __init__(self, arrival: float) -> None:
        self.underruns = 0
        self._arrival = arrival
        self._last_chunk_at = arrival
        self._buffer = PlaybackBuffer()
        self._audio_seconds = 0.0

    def add_audio(self, seconds: float, now: float, playing: bool) -> None:
        """Record a chunk of this duration.

        `playing` says whether the response has started. A response that is not streamed starts only at its
        end, so it has no underruns.
        """
        gap = self._buffer.add(seconds, now)
        if gap is not None and playing:
            self.underruns += 1
            metrics.UNDERRUNS.inc()
            metrics.UNDERRUN_SECONDS.inc(gap)
        self._audio_seconds += seconds
        self._last_chunk_at = now

    def ignore_client_pause(self, now: float) -> None:
        """Count no underrun for a gap that has begun by `now`, because the client was not reading."""
        self._buffer.restart_if_empty(now)

    def close(self, finished: bool, played: bool) -> None:
        """Record the totals of the response. `played` says whether it was streamed to the client."""
        if not self._audio_seconds:
            return
        metrics.AUDIO_SECONDS.inc(self._audio_seconds)
        if played:
            metrics.AUDIO_STREAMS.labels("gaps" if self.underruns else "smooth").inc()
        if finished:
            metrics.REAL_TIME_FACTOR.observe((self._last_chunk_at - self._arrival) / self._audio_seconds)
